"""What the checks without a cluster share: a standalone agent, and a job beside it."""

import contextlib
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Ray's.
PORT = "65406"


def until(what: str, holds: Callable[[], object], seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(f"timed out waiting for {what}")
        time.sleep(0.2)


def events(trace: Path, category: str) -> list[str]:
    found = json.loads(trace.read_bytes())["traceEvents"]
    return [event["name"] for event in found if event.get("cat") == category]


class Rig:
    """By default its socket is in its own folder, so that it meets no other job and no other daemon."""

    def __init__(self, agent: str, folder: str, abstract_socket: bool = False) -> None:
        self.agent, self.folder = agent, Path(folder)
        self.env = os.environ | {"KINETO_CONFIG": str(ROOT / "examples/job/libkineto.conf")}
        if not abstract_socket:
            self.env["KINETO_IPC_SOCKET_DIR"] = folder

    @contextlib.contextmanager
    def run(self, name: str, *command: str | Path, **env: str) -> Iterator["subprocess.Popen[bytes]"]:
        with open(self.folder / f"{name}.out", "wb") as out, open(self.folder / f"{name}.err", "wb") as err:
            process = subprocess.Popen(command, env=self.env | env, stdout=out, stderr=err)
        try:
            yield process
        except BaseException:
            print((self.folder / f"{name}.err").read_text(errors="replace")[-2000:])
            raise
        finally:
            process.terminate()
            process.wait()

    @contextlib.contextmanager
    def daemon(self) -> Iterator[None]:
        flags = ["--standalone", "--port", PORT, "--gpu-interval=1s", f"--data-dir={self.folder}/data"]
        with self.run("agent", self.agent, *flags):
            until("the agent", lambda: self.dyno("status").returncode == 0)
            yield

    @contextlib.contextmanager
    def job(self, python: str) -> Iterator[int]:
        script = ROOT / "tests/workloads/timed.py"
        with self.run("job", python, script, KINETO_USE_DAEMON="1") as job:
            until("the first steps", lambda: len(self.steps(0, time.time())) > 20 or job.poll() is not None)
            if job.poll() is None:
                yield job.pid
            if job.poll() is not None:
                raise SystemExit("the job ended")

    def dyno(self, *words: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run([self.agent, "dyno", "--port", PORT, *words], capture_output=True, text=True)

    def until_polling(self, pid: int) -> None:
        until(f"process {pid} to poll", lambda: f"\n{pid} " in self.dyno("ps").stdout)

    def trace(self, pid: int, *flags: str) -> Path:
        return self.trace_all([pid], *flags)[0]

    def trace_all(self, pids: list[int], *flags: str) -> list[Path]:
        """Traces these processes with one request."""
        for pid in pids:
            self.until_polling(pid)
        files = [self.folder / f"trace_{pid}.json" for pid in pids]
        for file in files:
            file.unlink(missing_ok=True)
        chosen = f"--pids={','.join(map(str, pids))}", f"--process-limit={len(pids)}"
        done = self.dyno("gputrace", "--wait", *chosen, f"--log-file={self.folder}/trace.json", *flags)
        if done.returncode or not all(file.exists() for file in files):
            raise RuntimeError(done.stderr.strip() or done.stdout.strip())
        return files

    def steps(self, start: float, end: float) -> list[list[float]]:
        lines = (self.folder / "job.out").read_text().split("\n")[:-1]
        return [step for line in lines if start <= (step := [*map(float, line.split())])[0] < end]

    def describe(self, start: float, end: float) -> str:
        _, times, memory = zip(*self.steps(start, end), strict=True)
        step = f"median {statistics.median(times) * 1e3:.2f} ms, longest {max(times) * 1e3:.0f} ms"
        return f"{step} (n={len(times)}); at most {max(memory) / 1e6:.0f} MB"

    def observe(self, seconds: float) -> str:
        start = time.time()
        time.sleep(seconds)
        return self.describe(start, time.time())
