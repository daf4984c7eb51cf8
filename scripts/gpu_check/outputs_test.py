"""Tests of a whole run's frame, with checks that misbehave: going on, the deadlines and the two files."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import unittest
from pathlib import Path

from archive import pack
from machine import until
from outputs import ARCHIVE, TABLE, run_and_save
from results import MIB, Report, Result, Row
from runner import Check


def read_table(out: Path) -> list[Row]:
    lines = (out / TABLE).read_text().partition("---|\n")[2].splitlines()
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [Row(check, what, Result(result), detail) for check, what, result, detail in cells]


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def passes(report: Report, folder: Path) -> None:
    (folder / "job.log").write_text("its log")
    report.expect("works", True, "a | in\ntwo lines")


def fails(report: Report, _folder: Path) -> None:
    report.expect("works", False)


def raises(report: Report, _folder: Path) -> None:
    report.observe("before", "kept")
    raise RuntimeError("planted")


def crashes(report: Report, _folder: Path) -> None:
    report.observe("before", "kept")
    os.kill(os.getpid(), signal.SIGKILL)


class Frame(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.out, self.pids_file = self.folder / "new" / "out", self.folder / "pids"

    def start(self, *checks: Check, seconds: float = 60) -> multiprocessing.process.BaseProcess:
        """In a process of its own, since a run takes over signals and children."""

        def run() -> None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            sys.exit(0 if run_and_save(checks, self.out, seconds) else 1)

        process = multiprocessing.get_context("fork").Process(target=run)
        process.start()
        self.addCleanup(process.kill)
        return process

    def finish(self, process: multiprocessing.process.BaseProcess, status: int) -> dict[str, tuple[str, str]]:
        process.join(60)
        self.assertEqual(process.exitcode, status)
        self.assertEqual({file.name for file in self.out.iterdir()}, {TABLE, ARCHIVE})
        return {f"{row.check}: {row.what}": (row.result.value, row.detail) for row in read_table(self.out)}

    def hanging(self, limit: float, leave_group: bool = True) -> Check:
        """A check that never ends, and has a process that ignores SIGTERM."""

        def run(_report: Report, folder: Path) -> None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            sleeper = subprocess.Popen(["sleep", "120"], start_new_session=leave_group)
            self.pids_file.write_text(f"{os.getpid()} {sleeper.pid}\n{folder.parent}\n")
            sleeper.wait()

        return Check("hangs", limit, run)

    def until_it_hangs(self) -> None:
        until("the hang", lambda: self.pids_file.exists() and self.pids_file.read_text(), 30)

    def leftovers(self) -> tuple[list[int], Path]:
        pids, scratch = self.pids_file.read_text().splitlines()
        return [pid for pid in map(int, pids.split()) if is_alive(pid)], Path(scratch)

    def test_a_good_run_ends_with_0_and_keeps_its_logs(self) -> None:
        rows = self.finish(self.start(Check("good", 30, passes)), status=0)
        self.assertEqual(rows["good: works"], ("pass", "a / in two lines"))
        with tarfile.open(self.out / ARCHIVE) as archive:
            self.assertIn("good/job.log", archive.getnames())

    def test_it_goes_on_after_a_failure_an_error_a_crash_and_a_hang(self) -> None:
        bad = [Check(run.__name__, 30, run) for run in (fails, raises, crashes)]
        rows = self.finish(self.start(*bad, self.hanging(1), Check("last", 30, passes)), status=1)
        self.assertEqual(rows["fails: works"][0], "fail")
        self.assertEqual(rows["raises: runs to its end"], ("fail", "RuntimeError: planted"))
        self.assertIn("died of signal 9", rows["crashes: runs to its end"][1])
        self.assertEqual([rows[f"{name}: before"][1] for name in ("raises", "crashes")], ["kept", "kept"])
        self.assertEqual(rows["hangs: runs to its end"], ("fail", "stopped at its limit of 1 s"))
        self.assertEqual(rows["last: works"][0], "pass")
        alive, scratch = self.leftovers()
        self.assertEqual((alive, scratch.exists()), ([], False))

    def test_the_deadline_stops_a_check_and_the_rest_are_not_run(self) -> None:
        rows = self.finish(self.start(self.hanging(100), Check("late", 30, passes), seconds=1), status=1)
        self.assertEqual(rows["hangs: runs to its end"], ("fail", "stopped, because the run's time was over"))
        self.assertEqual(rows["late: all of it"], ("not run", "the run's time was over"))
        self.assertEqual(self.leftovers()[0], [])

    def test_a_run_with_no_time_is_no_success(self) -> None:
        rows = self.finish(self.start(Check("late", 30, passes), seconds=0), status=1)
        self.assertEqual(rows["late: all of it"][0], "not run")

    def test_sigterm_still_leaves_both_files(self) -> None:
        process = self.start(self.hanging(100), Check("late", 30, passes))
        self.until_it_hangs()
        process.terminate()
        self.assertEqual(
            self.finish(process, status=1)["late: all of it"], ("not run", "the run got SIGTERM")
        )
        self.assertEqual(self.leftovers()[0], [])

    def test_sigkill_leaves_the_table_so_far_and_no_process(self) -> None:
        process = self.start(Check("good", 30, passes), self.hanging(100, leave_group=False))
        self.until_it_hangs()
        process.kill()
        until("its processes to end", lambda: not self.leftovers()[0], 30)
        shutil.rmtree(self.leftovers()[1])
        results = {row.check: row.result for row in read_table(self.out) if row.what != "took"}
        self.assertEqual(results, {"good": Result.PASS, "hangs": Result.NOT_RUN})

    def test_checks_that_need_no_quiet_run_at_one_time(self) -> None:
        def meets_the_other(report: Report, folder: Path) -> None:
            (folder / "here").touch()
            until("the other", lambda: len(list(folder.parent.glob("*/here"))) == 2, 20)
            time.sleep(0.2 if folder.name == "one" else 0)
            report.expect("met", True)

        checks = (Check(name, 30, meets_the_other, needs_quiet=False) for name in ("one", "two"))
        rows = self.finish(self.start(*checks), status=0)
        self.assertEqual([row for row in rows if row.endswith("met")], ["one: met", "two: met"])

    def test_a_known_hazard_is_observed_and_no_failure(self) -> None:
        def run(report: Report, _folder: Path) -> None:
            report.hazard = "of forks"
            report.expect("works", False, "It crashed.")

        rows = self.finish(self.start(Check("fork", 30, run)), status=0)
        self.assertEqual(rows["fork: works"], ("observed", "no, as is known of forks. It crashed."))

    def test_the_largest_traces_are_left_out_and_named(self) -> None:
        def run(_report: Report, folder: Path) -> None:
            for size in (1, 3, 6, 7):
                (folder / f"{size}.json.gz").write_bytes(os.urandom(size * MIB))
            (folder / "job.log").write_bytes(b"first" + os.urandom(20 * MIB) + b"last")

        rows = self.finish(self.start(Check("big", 30, run)), status=0)
        self.assertEqual(rows["run: left out of the archive"][1], "big/7.json.gz (7.0 MiB)")
        self.assertLess((self.out / ARCHIVE).stat().st_size, 16 * MIB)
        with tarfile.open(self.out / ARCHIVE) as archive:
            files = {entry.name: archive.extractfile(entry) for entry in archive}
            log = files["big/job.log"].read() if files["big/job.log"] else b""
        self.assertEqual(
            {name for name in files if "json.gz" in name}, {f"big/{n}.json.gz" for n in (1, 3, 6)}
        )
        self.assertEqual((log[:5], log[-4:]), (b"first", b"last"))

    def test_logs_count_towards_the_size_but_go_last(self) -> None:
        check = self.folder / "check"
        check.mkdir()
        for name, size in (("job.log", 6000), ("small.json.gz", 1000), ("large.json.gz", 5000)):
            (check / name).write_bytes(os.urandom(size))
        for limit, expected in ((10_000, ["large"]), (6000, ["large", "small", "job"])):
            left_out = pack(self.folder, self.folder / ARCHIVE, limit)
            self.assertEqual([name.split("/")[1].split(".")[0] for name in left_out], expected)
            self.assertLess((self.folder / ARCHIVE).stat().st_size, limit)
