"""A running `jobs/training.py`, with its steps, its memory and its output over time."""

import bisect
import contextlib
import os
import statistics
import subprocess
import threading
import time
from pathlib import Path

from kineto_log import Line
from machine import JOBS, Machine, private_environment, until
from results import whole_lines
from runner import describe_exit

MEMORY_INTERVAL_SECONDS = 0.02
# The first steps load kernels and fill the allocator.
WARMUP_STEPS = 10


class Job:
    """It lives until `stop`, or until the runner ends the check's processes."""

    def __init__(self, machine: Machine, folder: Path, style: str, **variables: str) -> None:
        self.folder, self.steps_file = folder, folder / "steps.log"
        self.lines: list[Line] = []
        self.memory: list[tuple[float, int]] = []
        self.process = subprocess.Popen(
            [machine.python, str(JOBS / "training.py"), machine.device, style, str(self.steps_file)],
            env=private_environment(folder) | {"KINETO_USE_DAEMON": "1"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.pid = self.process.pid
        self.reader = threading.Thread(target=self.read_output, daemon=True)
        self.reader.start()
        threading.Thread(target=self.sample_memory, daemon=True).start()
        # The check's own limit ends this wait.
        until("the first steps", lambda: self.ending() or len(self.steps()) > WARMUP_STEPS, float("inf"))
        if ending := self.ending():
            raise RuntimeError(ending)

    def read_output(self) -> None:
        with (self.folder / "job.log").open("w", encoding="utf-8", buffering=1) as log:
            for raw in self.process.stdout or []:
                line = Line(time.time(), raw.decode(errors="replace").rstrip())
                self.lines.append(line)
                log.write(f"{line.time:.3f} {line.text}\n")

    def sample_memory(self) -> None:
        """From outside, since an attach by iterations blocks the job's own thread."""
        statm, page = Path(f"/proc/{self.pid}/statm"), os.sysconf("SC_PAGESIZE")
        with contextlib.suppress(OSError, IndexError):
            while resident := int(statm.read_text().split()[1]) * page:
                self.memory.append((time.time(), resident))
                time.sleep(MEMORY_INTERVAL_SECONDS)

    def memory_before(self, moment: float) -> int:
        return self.memory[max(bisect.bisect(self.memory, (moment,)) - 1, 0)][1]

    def memory_after(self, moment: float) -> int:
        return self.memory[min(bisect.bisect(self.memory, (moment,)), len(self.memory) - 1)][1]

    def peak_memory(self, start: float, end: float) -> int:
        during = (size for moment, size in self.memory if start <= moment <= end)
        return max(during, default=self.memory_before(end))

    def lines_between(self, start: float, end: float) -> list[Line]:
        return [line for line in self.lines if start <= line.time <= end]

    def steps(self, start: float = 0, end: float = float("inf")) -> list[float]:
        """The lengths in seconds of the steps that ended in this time."""
        steps = (map(float, line.split()) for line in whole_lines(self.steps_file))
        return [length for ended, length in steps if start <= ended <= end]

    def time_steps(self, seconds: float) -> float | None:
        """Watches the job, and gives its median step. A job that takes no step gets 10 s more."""
        start = time.time()
        time.sleep(seconds)
        with contextlib.suppress(TimeoutError):
            until("a step", lambda: self.steps(start) or self.ending(), 10)
        return statistics.median(steps) if (steps := self.steps(start)) else None

    def ending(self) -> str | None:
        """How the job ended, with its last words, if it has."""
        code = self.process.poll()
        if code is None:
            return None
        self.reader.join(1)
        return f"the job {describe_exit(code)}: {' '.join(line.text for line in self.lines[-3:])[-500:]}"

    def stop(self, seconds: float) -> str:
        """Lets the script run to its end, and says how that went."""
        self.process.terminate()
        try:
            return describe_exit(self.process.wait(seconds))
        except subprocess.TimeoutExpired:
            self.process.kill()
            return f"still ran {seconds:g} s after its last step"
