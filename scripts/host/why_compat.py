"""Inspects each Python, and a hung and a slow job of its PyTorch. why_compat.py AGENT PYTHON..."""

import contextlib
import gzip
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rig import ROOT, until

WORKLOADS = ROOT / "tests/workloads"
COLLECTING = """import gc, pathlib
kept = [[number] for number in range(300_000)]
pathlib.Path("ready.0").touch()
while True:
    gc.collect()
"""


@contextlib.contextmanager
def running(python: str, *arguments: str, **variables: str) -> Iterator[tuple[int, Path]]:
    """Runs a job in a folder of its own until it is ready, and ends all its processes afterwards."""
    with tempfile.TemporaryDirectory() as name:
        command, environment = [python, *arguments, name], os.environ | variables
        job = subprocess.Popen(
            command, cwd=name, env=environment, stdout=subprocess.DEVNULL, start_new_session=True
        )
        try:
            until("the job", lambda: any(Path(name).glob("ready.*")))
            yield job.pid, Path(name)
        finally:
            os.killpg(job.pid, signal.SIGKILL)
            job.wait()


def why(agent: str, pid: int, *flags: str) -> Any:
    return json.loads(subprocess.check_output([agent, "why", f"--pids={pid}", "--output=json", *flags]))


def names(found: list[Any], rank: int, mark: str) -> bool:
    lines = (WORKLOADS / "stuck.py").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if text.endswith(f"# mark: {mark}"))
    return [(one["rank"], one["location"].split(" ")[0]) for one in found] == [(rank, f"stuck.py:{line}")]


def unfinished_lines(folder: Path) -> list[str]:
    """The text of each line that a stored inspection gives for an unfinished collective."""
    source = (WORKLOADS / "stuck.py").read_text().splitlines()
    readings = (
        json.loads(gzip.decompress(file.read_bytes()))["reading"] for file in folder.glob("*.json.gz")
    )
    histories = (one["recorder"]["read"] for one in readings if isinstance(one["recorder"], dict))
    locations = (line for history in histories for line in history.get("unfinishedLines", {}).values())
    return [source[int(location.split(" ")[0].removeprefix("stuck.py:")) - 1] for location in locations]


def has_recorder(report: Any) -> bool:
    return all(finding["kind"] != "NoFlightRecorder" for finding in report["findings"])


def say(label: str, what: str, holds: bool, report: Any) -> bool:
    detail = ("" if has_recorder(report) else ", by stacks alone") if holds else f": {report['verdict']}"
    print(f"{label}: {what}: {'yes' if holds else 'NO'}{detail}", flush=True)
    return holds


def check(agent: str, python: str) -> bool:
    label = subprocess.check_output([python, "--version"], text=True).strip()
    with running(python, "-c", COLLECTING) as (pid, _):
        report = why(agent, pid, "--duration=1s")
    top = report["time"][0]
    is_seen = (top["location"], top["activity"]) == ("<string>:5 in <module>", "GarbageCollection")
    passed = [say(label, "the line and the collector", is_seen, report)]

    asked = subprocess.run(
        [python, "-c", "import torch; print(torch.__version__)"], capture_output=True, text=True
    )
    if asked.returncode != 0:
        return all(passed)
    job = [str(WORKLOADS / "forked.py"), str(WORKLOADS / "stuck.py")]
    for setting, variables in [("", {}), (", recorder on", {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000"})]:
        title = f"{label}, PyTorch {asked.stdout.strip()}{setting}"
        with running(python, *job, "mesh", **variables) as (pid, folder):
            time.sleep(1)
            report = why(agent, pid, f"--output-dir={folder}")
            lines = unfinished_lines(folder)
        is_named = names(report.get("hang", {}).get("culprits", []), 3, "read")
        passed.append(say(title, "a hang in a mesh", is_named, report))
        # Gloo has no recorder in 2.7.
        if variables and not asked.stdout.startswith("2.7."):
            passed.append(say(title, "the recorder is read", has_recorder(report), report))
            are_calls = bool(lines) and all("dist." in line for line in lines)
            passed.append(say(title, "the lines of its unfinished calls", are_calls, report))
        with running(python, *job, "directed", STEP_MS="100", **variables) as (pid, folder):
            (folder / "slow").write_text("1 log 25")
            report = why(agent, pid)
        passed.append(say(title, "a slow rank", names(report["stragglers"], 1, "log"), report))
    return all(passed)


results = [check(sys.argv[1], python) for python in sys.argv[2:]]
sys.exit(0 if all(results) else "something above failed")
