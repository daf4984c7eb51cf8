"""Packs the bundle, and runs all of it on the CPU, with real PyTorch and the real agent."""

import contextlib
import os
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

import outputs_test
import plan
from outputs import ARCHIVE, TABLE
from results import MIB, Result

PACK = Path(__file__).resolve().parents[1] / "gpu-bundle.sh"
NAME = "gputrace-gpu-check"


def processes_in(folder: Path) -> list[str]:
    """The pids of the processes that have this working folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            found += [link.parent.name] if link.readlink() == folder else []
    return found


class Bundle(unittest.TestCase):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name).resolve()

    def pack(self, agent: str | Path) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"AGENT": str(agent), "DIST": str(self.folder)}
        return subprocess.run([PACK], env=environment, capture_output=True, text=True)

    def test_a_bundle_over_the_limit_is_refused(self) -> None:
        large = self.folder / "large"
        large.write_bytes(os.urandom(24 * MIB))
        packed = self.pack(large)
        self.assertIn("must stay under 24 MiB", packed.stderr)
        self.assertEqual((packed.returncode, list(self.folder.iterdir())), (1, [large]))

    def test_the_unpacked_bundle_traces_on_the_cpu_and_skips_the_rest(self) -> None:
        self.pack(os.environ["GPUTRACE_TEST_AGENT"]).check_returncode()
        subprocess.run(["tar", "-xf", f"{NAME}.tar.gz"], cwd=self.folder, check=True)
        # -S leaves only the standard library. A caller's Slurm job must not hide our jobs from dyno.
        command = [sys.executable, "-S", NAME, "out", "--cpu", "--python", os.environ["GPUTRACE_TEST_PYTHON"]]
        environment = os.environ | {"SLURM_JOB_ID": "17"}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertEqual(processes_in(self.folder), [])

        out = self.folder / "out"
        self.assertEqual({file.name for file in out.iterdir()}, {TABLE, ARCHIVE})
        rows = outputs_test.read_table(out)
        self.assertEqual({row.check for row in rows}, {*plan.NAMES, "run"})
        ran = {row.check for row in rows if row.result == Result.PASS}
        self.assertEqual(ran, {"versions", "first-trace", "variable", "probe", "nccl", "why", "no-sync"})
        details = {f"{row.check}: {row.what}": row.detail for row in rows}
        for what, pattern in {
            "versions: PyTorch": r"^2\.\d+",
            "first-trace: default: attempts": r"^[1-3], after \d samples",
            "first-trace: default: attach time": r"^[\d.]+ ms",
            "first-trace: default: lateness": r"^-?\d{1,3}(\.\d+)? ms",
            "first-trace: default: recorded length": r"^[\d.]+ ms of \d+ ms",
            "first-trace: default: memory": r"MiB a second",
            "first-trace: default: file size": r"MiB a second, \d{3} bytes an event",
            "first-trace: iterations: holds 3 steps": r"^\d+$",
            "first-trace: resident memory of the first attach": r"^[+-]\d+ MiB",
            "first-trace: step time before, after": r"ms, .* ms",
            "variable: with the variable: after import": r"^device files: none; threads: \S+ x\d",
            "probe: iterations are refused": r"NoOptimizerSteps",
            "probe: first: holds operators": r"^[1-9]",
            "nccl: second: holds operators": r"^[1-9]",
        }.items():
            self.assertRegex(details[what], pattern, what)
        with tarfile.open(out / ARCHIVE) as archive:
            names = archive.getnames()
        self.assertEqual(sum(name.endswith(".json.gz") for name in names), 8, names)
        self.assertEqual(sum(name.endswith(".inspection.json.gz") for name in names), 1, names)
        self.assertLessEqual({"nccl/agent.log", "nccl/job.log", "nccl/steps.log"}, set(names))
