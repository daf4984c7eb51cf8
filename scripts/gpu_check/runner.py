"""Runs each check in a process of its own, so that no failure, crash or hang ends the others."""

import contextlib
import ctypes
import itertools
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from results import Report, Result, Row

PR_SET_CHILD_SUBREAPER = 36
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A process that is stuck in the GPU's driver can outlive SIGKILL.
KILL_SECONDS = 5
ROWS_FILE = "rows.jsonl"


class Check(NamedTuple):
    name: str
    limit_seconds: float
    # It gets a new folder, which goes into the archive.
    run: Callable[[Report, Path], None]
    # Otherwise it runs at the same time as its like before and after it.
    needs_quiet: bool = True


class Runner:
    def __init__(self, folder: Path, deadline: float) -> None:
        """The deadline is a time of `time.monotonic`. A signal to stop brings it forward to now."""
        self.folder, self.deadline = folder, deadline
        self.why_ended = "the run's time was over"
        for number in STOP_SIGNALS:
            signal.signal(number, self.stop)
        # Orphans then become our children, even those that left their process group.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def stop(self, number: int, _frame: object) -> None:
        self.deadline, self.why_ended = time.monotonic(), f"the run got {signal.Signals(number).name}"

    def run(self, checks: Sequence[Check]) -> Iterator[list[Row]]:
        """Gives the rows of each check, in their order."""
        for _, batch in itertools.groupby(checks, lambda check: check.needs_quiet and check.name):
            if time.monotonic() >= self.deadline:
                yield from ([Row(one.name, "all of it", Result.NOT_RUN, self.why_ended)] for one in batch)
            else:
                yield from self.run_together(list(batch))

    def run_together(self, checks: list[Check]) -> list[list[Row]]:
        earlier = children()
        runs = [Run(check, self.folder / check.name) for check in checks]
        while running := [run for run in runs if not run.has_ended()]:
            if time.monotonic() >= self.deadline:
                for run in running:
                    run.end(f"stopped, because {self.why_ended}")
            time.sleep(0.05)
        survivors = kill_children(but_for=earlier)
        rows = [run.rows() for run in runs]
        if survivors:
            problem = f"{survivors} outlived SIGKILL"
            rows[-1].append(Row(checks[-1].name, "its processes end", Result.FAIL, problem))
        return rows


class Run:
    """One check's process, which leads a process group."""

    def __init__(self, check: Check, folder: Path) -> None:
        self.check, self.report = check, Report(check.name, folder / ROWS_FILE)
        self.started, self.pid = time.monotonic(), 0
        self.seconds: float | None = None
        self.problem = ""
        try:
            folder.mkdir()
            self.pid = os.fork()
        except OSError as error:
            self.end(f"it cannot start: {error}")
            return
        if self.pid == 0:
            run_as_child(check, self.report, folder)

    def has_ended(self) -> bool:
        if self.seconds is None:
            # Left unreaped, its pid cannot pass to another process before we kill its group.
            if exited := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                code = exited.si_status if exited.si_code == os.CLD_EXITED else -exited.si_status
                self.end(f"the check {describe_exit(code)}" if code else "")
            elif time.monotonic() >= self.started + self.check.limit_seconds:
                self.end(f"stopped at its limit of {self.check.limit_seconds:g} s")
        return self.seconds is not None

    def end(self, problem: str) -> None:
        self.seconds, self.problem = time.monotonic() - self.started, problem
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def rows(self) -> list[Row]:
        name, rows = self.check.name, self.report.rows()
        if self.problem:
            rows.append(Row(name, "runs to its end", Result.FAIL, self.problem))
        if any(row.result != Result.SKIPPED for row in rows):
            rows.append(Row(name, "took", Result.OBSERVED, f"{self.seconds:.0f} s"))
        return rows


def describe_exit(code: int) -> str:
    return f"ended with status {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"


def run_as_child(check: Check, report: Report, folder: Path) -> NoReturn:
    status, runner = 1, os.getppid()
    try:
        os.setsid()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        # Whoever reads our output would otherwise wait for a process that cannot be killed.
        log = os.open(folder / "check.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        threading.Thread(target=die_with_runner, args=(runner,), daemon=True).start()
        try:
            check.run(report, folder)
        except Exception as error:
            traceback.print_exc()
            report.fail("runs to its end", f"{type(error).__name__}: {error}")
        status = 0
    finally:
        os._exit(status)


def die_with_runner(runner: int) -> None:
    """Ends this check's processes if the runner is killed."""
    while os.getppid() == runner:
        time.sleep(0.2)
    os.killpg(os.getpid(), signal.SIGKILL)


def children() -> set[int]:
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                found.add(int(pid))
    return found


def kill_children(but_for: set[int]) -> list[int]:
    """Kills our children, and theirs as they become ours. Gives those that remain."""
    limit = time.monotonic() + KILL_SECONDS
    while (left := children() - but_for) and time.monotonic() < limit:
        for pid in left:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, os.WNOHANG)
        time.sleep(0.02)
    return sorted(left)
