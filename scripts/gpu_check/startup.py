"""The checks of what a process is and does before any trace: its versions, and the variable's hazards."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from agent import Agent
from machine import JOBS, NEEDS_GPU, Machine, private_environment
from results import Report, whole_lines
from runner import describe_exit

CASE_SECONDS = 40
# `make gpu-bundle` writes it.
COMMIT_FILE = Path(__file__).resolve().parent / "COMMIT"


class Case:
    """One run of `jobs/first_calls.py`. Several can run side by side."""

    def __init__(self, machine: Machine, folder: Path, case: str, has_variable: bool) -> None:
        self.has_variable = has_variable
        self.label = "with the variable" if has_variable else "without the variable"
        name = f"{case}-{'with' if has_variable else 'without'}-variable"
        self.findings_file, self.log = folder / f"{name}.jsonl", folder / f"{name}.log"
        command = [
            machine.python,
            str(JOBS / "first_calls.py"),
            machine.device,
            case,
            str(self.findings_file),
        ]
        environment = private_environment(folder) | ({"KINETO_USE_DAEMON": "1"} if has_variable else {})
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def findings(self, report: Report, seconds: float | None) -> dict[str, Any]:
        """Waits for the process. Gives what it found, even if it then crashed or hung."""
        try:
            code = self.process.wait(seconds)
            problem = describe_exit(code) if code else None
        except subprocess.TimeoutExpired:
            problem = f"still ran after {seconds} s"
        if problem:
            report.fail(f"{self.log.stem} runs", f"it {problem}: {' '.join(whole_lines(self.log)[-2:])}")
        return dict(map(json.loads, whole_lines(self.findings_file)))


def check_versions(machine: Machine, report: Report, folder: Path) -> None:
    """It comes first, and so also takes the time of the first import from a cold disk."""
    report.observe("run as", " ".join(sys.argv))
    said = subprocess.run([machine.agent, "--standalone", "--version"], capture_output=True, encoding="utf-8")
    commit = [f"commit {line}" for line in whole_lines(COMMIT_FILE)]
    report.expect(
        "the agent runs", said.returncode == 0, ", ".join([said.stdout.strip() or said.stderr, *commit])
    )
    for what, version in Case(machine, folder, "versions", has_variable=False).findings(report, None).items():
        report.observe(what, version)
    if not machine.has_gpu:
        report.skip("driver and GPU", NEEDS_GPU)
        return
    query = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    report.observe("driver and GPU", subprocess.check_output(query, encoding="utf-8"))


def check_variable(machine: Machine, report: Report, folder: Path) -> None:
    """What goes wrong with the variable is PyTorch's known hazard. Without it, nothing may."""
    Agent(machine.agent, folder)
    forks = [Case(machine, folder, "fork", has_variable) for has_variable in (True, False)]
    hiding = [
        Case(machine, folder, "hide", has_variable) for has_variable in (True, False) if machine.has_gpu
    ]

    def judge(case: Case, what: str, holds: bool, detail: str) -> None:
        report.hazard = "of KINETO_USE_DAEMON" if case.has_variable else ""
        report.expect(f"{case.label}: {what}", holds, detail)
        report.hazard = ""

    for case in forks:
        found = case.findings(report, machine.limit(CASE_SECONDS))
        if "child" in found:
            judge(case, f"a forked child can use {machine.device}", not found["child"], found["child"])
        if "parent" in found:
            report.expect(
                f"{case.label}: its parent can use {machine.device}", not found["parent"], found["parent"]
            )
        for moment in ("after import", "after the first call"):
            if moment in found:
                report.observe(f"{case.label}: {moment}", found[moment])
    for case in hiding:
        found = case.findings(report, machine.limit(CASE_SECONDS))
        if "devices" in found:
            detail = f"CUDA counts {found['devices']} GPUs; the first call: {found['call'] or 'works'}"
            judge(case, "a late CUDA_VISIBLE_DEVICES holds", found["devices"] == 0, detail)
    if not hiding:
        report.skip("a late CUDA_VISIBLE_DEVICES", NEEDS_GPU)
