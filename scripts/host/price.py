"""The price that a sample gives a trace, and what the trace then takes. price.py AGENT PYTHON"""

import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from rig import ROOT, Rig

MIB = 1 << 20
# Each job's script, and the seconds of its trace.
JOBS = {
    "the example job, which mostly waits": ("examples/job/train.py", 5),
    "a model that keeps one core busy": ("tests/workloads/timed.py", 5),
    "a flat-out loop of tiny operators": ("tests/workloads/flat_out.py", 1),
}
# The worst case is 384 MiB a second, and gets half of a volume. So this makes the agent take a sample.
VOLUME_MIB_PER_SECOND = 500


def anonymous_memory(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) * 1024


def forced_cost(rig: Rig, pid: int, length: str) -> tuple[int, int]:
    """How far the process's memory rose during a trace, and the size of the file."""
    readings, done = [anonymous_memory(pid)], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            readings.append(anonymous_memory(pid))

    threading.Thread(target=watch, daemon=True).start()
    size = rig.trace(pid, length, "--ignore-headroom").stat().st_size
    done.set()
    return max(readings) - readings[0], size


def measure(agent: str, python: str, script: str, seconds: int) -> str:
    """Prices one process and traces another, since a process reuses some memory of its earlier traces."""
    length = f"--duration-ms={seconds * 1000}"
    with tempfile.TemporaryDirectory() as folder:
        rig, size = Rig(agent, folder, abstract_socket=True), f"size={seconds * VOLUME_MIB_PER_SECOND}m"
        subprocess.run(["mount", "-t", "tmpfs", "-o", size, "none", "/mnt"], check=True)
        env = {"KINETO_USE_DAEMON": "1", "KINETO_ONDEMAND_TRACE_DIR": "/mnt"}
        with rig.daemon():
            with rig.run("job", python, ROOT / script, **env) as job:
                time.sleep(15)
                rig.dyno("gputrace", "--wait", f"--pids={job.pid}", length, f"--log-file={folder}/t.json")
            with rig.run("job", python, ROOT / script, **env) as job:
                time.sleep(15)
                memory, file = forced_cost(rig, job.pid, length)
        subprocess.run(["umount", "/mnt"], check=True)
        log = (rig.folder / "agent.err").read_text()
    prices = re.findall(r"memory_per_second\D+(\d+).*?file_per_second\D+(\d+)", log)
    priced = [int(per_second) * seconds / MIB for per_second in prices[-1]]
    return (
        f"{seconds} s: memory priced {priced[0]:.0f} MiB, taken {memory / MIB:.0f}; "
        f"file priced {priced[1]:.0f} MiB, taken {file / MIB:.0f}"
    )


for name, (script, seconds) in JOBS.items():
    print(f"{name}, {measure(sys.argv[1], sys.argv[2], script, seconds)}", flush=True)
