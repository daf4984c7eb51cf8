"""Scores `gputrace-standalone why` on real jobs of four frameworks with a planted fault, on CPU with Gloo."""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loopback_job import rank_environment

# The file from which the jobs read their fault at each step.
CONTROL_FILE = "/ctl/mode"
START_SECONDS = 240


@dataclass
class Fault:
    name: str
    # Each rank that is to blame, with some text of its line.
    blamed: dict[int, str] = field(default_factory=dict)
    is_hang: bool = False
    # The kind of a finding that the report must have.
    finding: str = ""
    # How long the fault lasts before the inspection.
    lead_seconds: float = 2


@dataclass
class Job:
    script: str
    ranks: int
    faults: list[Fault]


FSDP_DELAY = "time.sleep(float(m[1]))"
JOBS = [
    Job(
        "hf.py",
        2,
        [
            Fault("none"),
            Fault("collate", {1: ""}),
            Fault("gc", {1: "gc.collect()"}),
            Fault("longseq", {1: ""}),
            Fault("slowloader", finding="DataLoader"),
            Fault("regress"),
            Fault("hang", {1: 'while mode() == "hang"'}, is_hang=True),
            Fault("ckpt", {0: "slow NFS"}, lead_seconds=6),
        ],
    ),
    Job(
        "pl.py",
        2,
        [
            Fault("none"),
            Fault("log", {0: '"log" and R == 0'}),
            Fault("data", {1: ""}),
            Fault("slowfwd", {1: '"slowfwd" and R == 1'}),
        ],
    ),
    Job(
        "fsdp_tp.py",
        4,
        [
            Fault("none"),
            Fault("3 0.035", {3: FSDP_DELAY}),
            Fault("0 0.09", {0: FSDP_DELAY}),
            Fault("23 0.09", {2: FSDP_DELAY, 3: FSDP_DELAY}),
            Fault("1 1.5", {1: FSDP_DELAY}, lead_seconds=6),
            Fault("skip", {3: "backward()"}, is_hang=True, lead_seconds=6),
        ],
    ),
    Job("pp.py", 3, [Fault("none"), Fault("slow", {1: "time.sleep(0.1 if R == 1"})]),
]


def start_rank(job: Job, rank: int, python: Path, folder: Path, port: int) -> subprocess.Popen[bytes]:
    environment = rank_environment(rank, job.ranks, port)
    with (folder / f"rank{rank}.log").open("w") as log:
        command = [str(python), "-u", job.script]
        return subprocess.Popen(
            command, env=environment, cwd=folder, stdout=log, stderr=log, start_new_session=True
        )


def wait_for_first_step(log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not any(line.startswith("step ") for line in log.read_text().splitlines()):
        if time.monotonic() > deadline:
            raise SystemExit(f"The job took no step:\n{log.read_text()[-1500:]}")
        time.sleep(0.5)


def is_right(fault: Fault, report: dict[str, Any], script: Path) -> bool:
    def is_at(location: str, text: str) -> bool:
        lines = enumerate(script.read_text().splitlines(), start=1)
        return any(location.startswith(f"{script.name}:{number} ") for number, line in lines if text in line)

    hang = report.get("hang")
    named = {one["rank"]: one["location"] for one in (hang["culprits"] if hang else report["stragglers"])}
    return (
        (hang is not None) == fault.is_hang
        and named.keys() == fault.blamed.keys()
        and all(is_at(named[rank], text) for rank, text in fault.blamed.items())
        and fault.finding in ["", *(finding["kind"] for finding in report["findings"])]
    )


def score(job: Job, standalone: Path, python: Path, jobs: Path, folder: Path, port: int) -> int:
    control, script = folder / "mode", folder / job.script
    control.write_text("none")
    script.write_text((jobs / job.script).read_text().replace(CONTROL_FILE, str(control)))
    ranks = [start_rank(job, rank, python, folder, port) for rank in range(job.ranks)]
    right = 0
    try:
        wait_for_first_step(folder / "rank0.log")
        for fault in job.faults:
            control.write_text(fault.name)
            time.sleep(fault.lead_seconds)
            command = [str(standalone), "why", "--output=json", "--output-dir", str(folder / fault.name)]
            report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
            passed = is_right(fault, report, script)
            print(
                f"  {job.script} {fault.name}: {'right' if passed else 'WRONG'}. {report['verdict']}",
                flush=True,
            )
            right += passed
    finally:
        for rank in ranks:
            os.killpg(rank.pid, signal.SIGKILL)
            rank.wait()
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("standalone", type=Path)
    parser.add_argument("python", type=Path, help="one with PyTorch, Transformers and Lightning")
    parser.add_argument("jobs", type=Path, help="the folder of the jobs' scripts")
    parser.add_argument("--keep", type=Path, help="keep the inspections in this folder")
    options = parser.parse_args()
    right = 0
    with tempfile.TemporaryDirectory() as temporary:
        for number, job in enumerate(JOBS):
            folder = (options.keep or Path(temporary)).resolve() / Path(job.script).stem
            folder.mkdir(parents=True)
            right += score(
                job, options.standalone, options.python.absolute(), options.jobs, folder, 29500 + number
            )
    print(
        f"Jobs of frameworks: the right ranks and lines in {right} of {sum(len(job.faults) for job in JOBS)}"
    )


if __name__ == "__main__":
    main()
