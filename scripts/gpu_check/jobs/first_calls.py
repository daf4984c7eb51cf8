"""What a process can do just after `import torch`. first_calls.py DEVICE CASE FILE

It writes each finding to the file at once, as a line of JSON with a name and a value.
"""

import contextlib
import faulthandler
import json
import os
import platform
import signal
import sys
from collections import Counter
from pathlib import Path

import torch

DEVICE, CASE, FINDINGS_FILE = sys.argv[1:]
CHILD_SECONDS = 25


def note(name: str, value: object) -> None:
    with open(FINDINGS_FILE, "a") as file:
        file.write(json.dumps([name, value]) + "\n")


def first_call() -> str:
    """Runs a kernel, and gives the first line of the error if there is one."""
    try:
        torch.ones(8, device=DEVICE).sum().item()
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return ""


def footprint() -> str:
    """What the agent could see from outside, to tell a process that uses a GPU from one that does not."""
    files: Counter[str] = Counter()
    threads: Counter[str] = Counter()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if (target := os.readlink(descriptor)).startswith("/dev/nvidia"):
                files[target] += 1
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            threads[(task / "comm").read_text().strip()] += 1
    files_text, threads_text = (
        ", ".join(f"{name} x{count}" for name, count in sorted(counts.items())) or "none"
        for counts in (files, threads)
    )
    return f"device files: {files_text}; threads: {threads_text}"


def versions() -> None:
    note("Linux", f"{platform.release()}, {' '.join(platform.libc_ver())}, {os.cpu_count()} CPUs")
    note("Python", platform.python_version())
    note("PyTorch", torch.__version__)
    note("PyTorch's CUDA", torch.version.cuda or "none")
    if DEVICE == "cuda":
        note("PyTorch's GPU", f"{torch.cuda.get_device_name(0)}, the first of {torch.cuda.device_count()}")
        note("NCCL", ".".join(map(str, torch.cuda.nccl.version())))  # type: ignore[no-untyped-call]


def fork() -> None:
    note("after import", footprint())
    child = os.fork()
    if child == 0:
        signal.alarm(CHILD_SECONDS)
        note("child", first_call())
        # With the variable, a forked child hangs in libkineto's destructor at a normal exit.
        os._exit(0)
    if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        note("child", "it hung" if code == -signal.SIGALRM else f"it ended with {code}")
    note("parent", first_call())
    note("after the first call", footprint())


def hide() -> None:
    """Hides every GPU, which shows even with one whether the setting is still read."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    note("call", first_call())
    # torch.cuda.device_count() reads the variable itself, and would not tell what CUDA thinks.
    note("devices", torch._C._cuda_getDeviceCount())


faulthandler.enable()
{"versions": versions, "fork": fork, "hide": hide}[CASE]()
# Whether a process can exit is another check's question.
os._exit(0)
