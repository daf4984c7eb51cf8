"""A standalone agent for one check, and `dyno` to talk to it."""

import contextlib
import json
import re
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple

from machine import private_environment, until
from results import whole_lines

# Three attempts fit into each. Only a job's first request may meet an attach that takes long.
FIRST_REQUEST_SECONDS, LATER_REQUEST_SECONDS = 60, 35
# `dyno --wait` says this where the kernel is too old for the agent to watch the job's files.
UNVERIFIED = "cannot verify"


class Request(NamedTuple):
    """One call of `dyno gputrace`, and what came of it."""

    began: float
    ended: float
    file: Path | None
    error: str
    warnings: list[str]
    attempts: int
    # Short traces that the agent took to measure the job.
    samples: int
    is_verified: bool


class Agent:
    """It lives until the runner ends the check's processes."""

    def __init__(self, program: str, folder: Path, *flags: str) -> None:
        self.program, self.folder, self.log = program, folder, folder / "agent.log"
        self.request_seconds = FIRST_REQUEST_SECONDS
        command = [program, "--standalone", "--port=0", "--gpu-interval=1s", f"--data-dir={folder}/data"]
        command += ["--log-level=info,gputrace_node=debug", *flags]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, env=private_environment(folder), stdout=log, stderr=log)
        until("the agent to start", self.port, 20)

    def port(self) -> str | None:
        log = "\n".join(whole_lines(self.log))
        if self.process.poll() is not None:
            raise RuntimeError(f"the agent ended: {log[-400:]}")
        ready = re.search(r"ready address=\S+:(\d+)", log)
        return ready[1] if ready else None

    def dyno(self, *words: str, seconds: float = 15) -> subprocess.CompletedProcess[str]:
        command = [self.program, "dyno", "--hostname=127.0.0.1", f"--port={self.port()}", *words]
        return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=seconds)

    def gpus(self) -> dict[str, Any]:
        """The inventory and the latest sample. Each is empty while there is none."""
        answer = json.loads(self.dyno("gpus").stdout.removeprefix("response = "))
        return {part: answer[part] or {} for part in ("inventory", "sample")}

    def role(self, pid: int) -> str:
        """Waits until the process polls, and gives its role in `dyno ps`."""
        lines: list[str] = []

        def is_listed() -> bool:
            lines.extend(line for line in self.dyno("ps").stdout.splitlines() if line.startswith(f"{pid} "))
            return bool(lines)

        until("the job to poll", is_listed, 20)
        return lines[0].split()[3]

    def trace(self, pid: int, name: str, *flags: str) -> Request:
        began, earlier_lines = time.time(), len(whole_lines(self.log))
        words = ["gputrace", "--wait", f"--pids={pid}", f"--log-file={self.folder}/{name}.json", *flags]
        try:
            done = self.dyno(*words, seconds=self.request_seconds)
            said = done.stderr.splitlines()
            print(*words, done.stdout, done.stderr, sep="\n", flush=True)
        except subprocess.TimeoutExpired:
            said = [f"dyno did not return in {self.request_seconds} s"]
        self.request_seconds = LATER_REQUEST_SECONDS
        warnings = [line.removeprefix("warning: ") for line in said if line.startswith("warning: ")]
        error = " ".join(line.removeprefix("error: ") for line in said if not line.startswith("warning: "))
        file, is_verified = self.folder / f"{name}_{pid}.json", UNVERIFIED not in error
        if not is_verified:
            with contextlib.suppress(TimeoutError):
                until("a trace that the agent does not watch", file.exists, LATER_REQUEST_SECONDS)
            # The agent takes the job for busy until its next poll.
            time.sleep(2)
        attempts, samples = count_orders(whole_lines(self.log)[earlier_lines:])
        stored = file if file.exists() else None
        return Request(began, time.time(), stored, error, warnings, attempts, samples, is_verified)


def count_orders(log: list[str]) -> tuple[int, int]:
    """The attempts, and the samples."""
    orders = [line for line in log if " order " in line and "attempt=" in line]
    samples = sum("purpose=Pacing" in line for line in orders)
    return len(orders) - samples, samples
