"""The check of `why`: is the flight recorder read rightly from a job's memory, and is a stalled GPU seen?"""

import gzip
import json
import statistics
import subprocess
import time
from pathlib import Path

from job import Job
from machine import JOBS, NEEDS_GPU, Machine, private_environment, until
from results import Report

# As `jobs/collectives.py` has them.
CALLS, SHAPE, STALLED_LINE = 30, [3, 500], 29
COST_ROUNDS, COST_SECONDS = 6, 2


def check(machine: Machine, report: Report, folder: Path) -> None:
    # Before PyTorch 2.11 the recorder is off by default.
    environment = private_environment(folder) | {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000"}
    with (folder / "job.log").open("wb") as log:
        command = [machine.python, str(JOBS / "collectives.py"), machine.device, str(folder)]
        job = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    # The check's own limit ends this wait.
    until("the job", lambda: (folder / "standing").exists() or job.poll() is not None, float("inf"))
    command = [machine.agent, "why", f"--pids={job.pid}", "--output=json", f"--output-dir={folder}"]
    said = subprocess.run(command, capture_output=True, encoding="utf-8")
    report.expect("the job is read", said.returncode == 0, said.stderr)
    if said.returncode != 0:
        return
    verdict = json.loads(said.stdout)
    stored = json.loads(gzip.decompress(next(folder.glob("*.inspection.json.gz")).read_bytes()))
    reading = stored["reading"]
    report.observe("verdict", verdict["verdict"])
    report.observe("the reader's CPU", f"{reading['readerCpuSeconds']:.2f} s in {reading['seconds']:.1f} s")
    report.expect("its rank is read from its memory", reading.get("rank") == 0)
    location = verdict["groups"][0]["location"]
    report.expect("its line is found", location.startswith("collectives.py:"), location)

    recorder = reading["recorder"]
    report.expect("the flight recorder has a known layout", isinstance(recorder, dict), str(recorder)[:300])
    if not isinstance(recorder, dict):
        return
    history = recorder["read"]
    kinds = [(history["kinds"][kind], number, done) for kind, number, _, done in history["calls"]]
    calls = [(kind["operation"], kind["shape"], number, done) for kind, number, done in kinds]
    expected = [("all_reduce", SHAPE, number, True) for number in range(1, CALLS + 1)]
    report.expect("it holds the calls that the job made", calls[:CALLS] == expected, calls[:2])
    report.observe("its groups", history["groups"])
    if not machine.has_gpu:
        report.skip("a call behind a stalled GPU is unfinished", NEEDS_GPU)
        return
    is_unfinished = calls[CALLS:] == [("all_reduce", SHAPE, CALLS + 1, False)]
    report.expect("a call behind a stalled GPU is unfinished", is_unfinished, calls[CALLS:])
    lines = list(history.get("unfinishedLines", {}).values())
    report.expect(
        "the line that issued it is found", lines == [f"collectives.py:{STALLED_LINE} in <module>"], lines
    )
    report.expect("that is a hang with no culprit", verdict.get("hang", {}).get("culprits") == [])
    report.observe("the waiting host", f"{verdict['groups'][0]['activity']}, {reading['kernelThreads'][0]}")
    report.observe("its GPU", stored["surroundings"].get("gpus"))


def check_cost(machine: Machine, report: Report, folder: Path) -> None:
    """Times a job whose host sets the pace, in turns with and without an inspection."""
    if not machine.has_gpu:
        report.skip("all of it", NEEDS_GPU)
        return
    job, changes = Job(machine, folder, "short-steps"), []
    for _ in range(COST_ROUNDS):
        usual, began = job.time_steps(COST_SECONDS), time.time()
        command = [machine.agent, "why", f"--pids={job.pid}", f"--duration={COST_SECONDS}s"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        if usual:
            changes.append(statistics.median(job.steps(began)) / usual - 1)
    spread = f"{min(changes):+.1%} to {max(changes):+.1%}"
    report.observe("step time while it is inspected", f"{statistics.median(changes):+.1%} ({spread})")
