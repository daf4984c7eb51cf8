"""The check of a job of several ranks: does `why` name the faulty one, and is each rank traced?"""

import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import trace_file
from agent import FIRST_REQUEST_SECONDS, Agent
from machine import JOBS, NEEDS_GPU, Machine, private_environment, until
from results import Report, whole_lines

# As `jobs/rank.py` has it.
FAULTY_RANK = 1
WORLD_SIZE = 3
WARMUP_STEPS = 20
TRACE_MILLISECONDS = 1200
# The step that `why` reports may differ from the job's own by this share.
STEP_TOLERANCE = 0.05


def check(machine: Machine, report: Report, folder: Path) -> None:
    if not machine.has_gpu:
        report.skip("all of it", NEEDS_GPU)
        return
    job = Ranks(machine, report, folder)

    verdict = job.inspect("none")
    report.expect(
        "none: the job moves, with no straggler", (verdict["motion"], verdict["stragglers"]) == ("Moving", [])
    )
    found, logged = verdict.get("stepUs", 0) / 1e6, statistics.median(job.steps()[-WARMUP_STEPS:])
    detail = f"{found * 1e3:.1f} ms; the job logged {logged * 1e3:.1f} ms"
    report.expect("none: its step time is found", abs(found - logged) <= STEP_TOLERANCE * logged, detail)
    job.trace("none")

    stragglers = job.inspect("slow-loader")["stragglers"]
    report.expect("slow-loader: the rank and its line are named", is_named(stragglers, "decode_slowly"))
    job.trace("slow-loader")

    # A slow GPU does not show on the hosts, so it is enough that no other rank is blamed.
    named = {straggler["rank"] for straggler in job.inspect("slow-gpu")["stragglers"]}
    report.expect("slow-gpu: no other rank is named", named <= {FAULTY_RANK})
    job.trace("slow-gpu")

    job.set_fault("none")
    culprits = job.inspect("stuck-loader", lead_seconds=4).get("hang", {}).get("culprits", [])
    report.expect("stuck-loader: the rank and its line are named", is_named(culprits, "wait_for_shard"))
    job.trace("stuck-loader", is_moving=False)

    job.set_fault("none")
    steps = len(job.steps())
    until("the job to go on", lambda: len(job.steps()) > steps + 3, 10)
    culprits = job.inspect("other-call", lead_seconds=4).get("hang", {}).get("culprits", [])
    report.expect("other-call: the rank and its call's line are named", is_named(culprits, "share_loss"))


def is_named(blamed: list[dict[str, Any]], function: str) -> bool:
    """Whether the faulty rank alone is blamed, at a line of this function."""
    return [(one["rank"], one["location"].rpartition(" in ")[2]) for one in blamed] == [
        (FAULTY_RANK, function)
    ]


class Ranks:
    """The ranks of `jobs/rank.py`. They live until the runner ends the check's processes."""

    def __init__(self, machine: Machine, report: Report, folder: Path) -> None:
        self.machine, self.report, self.folder = machine, report, folder
        self.agent = Agent(machine.agent, folder)
        self.set_fault("none")
        self.processes = [self.start(rank) for rank in range(WORLD_SIZE)]
        self.pids = ",".join(str(process.pid) for process in self.processes)
        # The check's own limit ends this wait.
        until("the first steps", lambda: self.has_ended() or len(self.steps()) > WARMUP_STEPS, float("inf"))
        if self.has_ended():
            raise RuntimeError(f"a rank ended: {' '.join(whole_lines(folder / 'rank0.log')[-3:])}")

    def start(self, rank: int) -> subprocess.Popen[bytes]:
        environment = private_environment(self.folder) | {
            "RANK": str(rank),
            "WORLD_SIZE": str(WORLD_SIZE),
            "KINETO_USE_DAEMON": "1",
            # Before PyTorch 2.11 the recorder is off by default.
            "TORCH_NCCL_TRACE_BUFFER_SIZE": "2000",
        }
        command = [self.machine.python, str(JOBS / "rank.py"), self.machine.device, str(self.folder)]
        with (self.folder / f"rank{rank}.log").open("wb") as log:
            return subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def has_ended(self) -> bool:
        return any(process.poll() is not None for process in self.processes)

    def steps(self) -> list[float]:
        """The lengths of rank 0's steps, in seconds."""
        return [float(line.split()[1]) for line in whole_lines(self.folder / "steps0.log")]

    def set_fault(self, fault: str) -> None:
        (self.folder / "fault.new").write_text(fault)
        (self.folder / "fault.new").replace(self.folder / "fault")

    def inspect(self, fault: str, lead_seconds: float = 1) -> dict[str, Any]:
        """Plants the fault, and gives the report of `why`."""
        self.set_fault(fault)
        time.sleep(lead_seconds)
        began, stored = time.monotonic(), self.folder / fault
        command = [
            self.machine.agent,
            "why",
            f"--pids={self.pids}",
            "--output=json",
            f"--output-dir={stored}",
        ]
        said = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True)
        verdict: dict[str, Any] = json.loads(said.stdout)
        self.report.observe(
            f"{fault}: verdict", f"after {time.monotonic() - began:.1f} s: {verdict['verdict']}"
        )
        # The archive takes only the files directly in a check's folder.
        for rank, process in enumerate(self.processes):
            file = next(stored.glob(f"*_pid{process.pid}.inspection.json.gz"))
            file.rename(self.folder / f"{fault}_rank{rank}.inspection.json.gz")
        return verdict

    def trace(self, fault: str, is_moving: bool = True) -> None:
        """Traces all ranks. Their verdict takes `kubectl gputrace analyze`, which the bundle lacks."""
        flags = [f"--pids={self.pids}", f"--duration-ms={TRACE_MILLISECONDS}"]
        flags += [f"--log-file={self.folder}/{fault}.json", f"--process-limit={WORLD_SIZE}"]
        said = self.agent.dyno("gputrace", "--wait", *flags, seconds=FIRST_REQUEST_SECONDS)
        files = [self.folder / f"{fault}_{process.pid}.json" for process in self.processes]
        traces = [trace_file.compress_and_read(file) for file in files if file.exists()]
        if not is_moving:
            self.report.observe(f"{fault}: a trace", f"{len(traces)} files. {said.stderr}")
            return
        counts = [trace.kernels_with_group for trace in traces]
        is_whole = len(counts) == WORLD_SIZE and all(counts)
        self.report.expect(
            f"{fault}: each rank's trace holds collectives", is_whole, f"{counts} {said.stderr}"
        )
