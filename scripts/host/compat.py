"""Traces each PyTorch in each way, and the frameworks with the last. compat.py AGENT PYTHON..."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rig import ROOT, Rig, events, until


def three_steps(trace: Path) -> bool:
    return sum(name.startswith("Optimizer.step") for name in events(trace, "user_annotation")) == 3


def operators(trace: Path) -> bool:
    return "aten::addmm" in events(trace, "cpu_op")


WAYS: dict[str, Callable[[Path], bool]] = {
    "--duration-ms=500": operators,
    "--iterations=3": three_steps,
    "--record-shapes": lambda trace: b'"Input Dims"' in trace.read_bytes(),
    "--with-stacks": lambda trace: bool(events(trace, "python_function")),
    "--profile-memory": lambda trace: "[memory]" in events(trace, "cpu_instant_event"),
}
# Whether the others record anything is PyTorch's affair.
NEEDED = ("--duration-ms=500", "--iterations=3")
# PyTorch's error at the first CUDA call, on a machine that has no driver.
NO_DRIVER = "Found no NVIDIA driver"
# With KINETO_USE_DAEMON, PyTorch 2.5 says this instead, and would with a driver too.
CUDA_IS_LOST = "Cannot initialize CUDA without ATen_cuda library"
# With the variable, an older PyTorch now and then crashes at its import, before any CUDA call.
MAX_STARTS = 3


class Framework(NamedTuple):
    name: str
    package: str
    script: str
    ranks: int
    needs_torchrun: bool


FRAMEWORKS = [
    Framework("Ray Train", "ray", "ray_train.py", ranks=2, needs_torchrun=False),
    Framework("Trainer", "transformers", "hf_train.py", ranks=2, needs_torchrun=True),
    Framework("Lightning", "lightning", "lightning_train.py", ranks=2, needs_torchrun=False),
    Framework("FSDP2", "torch", "fsdp_train.py", ranks=4, needs_torchrun=True),
]


def check(label: str, rig: Rig, pids: list[int], way: str) -> bool:
    try:
        works = all(map(WAYS[way], rig.trace_all(pids, way)))
    except RuntimeError as error:
        print(f"{label} {way}: {error}", flush=True)
        return False
    print(f"{label} {way}: {'yes' if works else 'a trace without it'}", flush=True)
    return works or way not in NEEDED


def version(python: str, package: str) -> str:
    code = f"import importlib.metadata as m; print('{package}', m.version('{package}'))"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def pytorch(agent: str, python: str, abstract_socket: bool) -> bool:
    label = version(python, "torch") + ("" if abstract_socket else " with a socket folder")
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(agent, folder, abstract_socket)
        with rig.daemon(), rig.job(python) as pid:
            passed = [check(label, rig, [pid], way) for way in (WAYS if abstract_socket else NEEDED[:1])]
            return all([*passed, warns_if_old(label, rig)])


def warns_if_old(label: str, rig: Rig) -> bool:
    """`ps` must warn of 2.5, and of no later release."""
    warns = "too old for KINETO_USE_DAEMON" in rig.dyno("ps").stderr
    print(f"{label} ps: {'warns' if warns else 'does not warn'} of its version", flush=True)
    return warns == label.startswith("torch 2.5.")


def first_cuda_call(python: str, **env: str) -> str:
    """Gives PyTorch's error, or "works"."""
    with tempfile.TemporaryDirectory() as folder:
        # Where the abstract socket has no daemon, the exit would wait for one.
        env = os.environ | {"KINETO_IPC_SOCKET_DIR": folder} | env
        command = [python, "-c", "import torch; torch.zeros(1, device='cuda')"]
        for _ in range(MAX_STARTS):
            done = subprocess.run(command, env=env, capture_output=True, text=True)
            if done.returncode >= 0:
                break
            print(f"{version(python, 'torch')} crashed with signal {-done.returncode}", flush=True)
    errors = re.findall(r"^[\w.]*Error: (.*)", done.stderr, re.MULTILINE)
    return "works" if done.returncode == 0 else " ".join(errors) or done.stderr


def cuda_with_the_variable(python: str) -> bool:
    """The variable must cost 2.5 its CUDA, and make no difference from 2.7 on."""
    label, ordinary = version(python, "torch"), first_cuda_call(python)
    found = first_cuda_call(python, KINETO_USE_DAEMON="1")
    is_ordinary = ordinary == "works" or NO_DRIVER in ordinary
    is_expected = CUDA_IS_LOST in found if label.startswith("torch 2.5.") else found == ordinary
    if is_ordinary and is_expected:
        print(f"{label} CUDA with the variable: as expected: {found.partition('.')[0]}", flush=True)
    else:
        print(f"{label} CUDA with the variable: unexpected: {found}; without it: {ordinary}", flush=True)
    return is_ordinary and is_expected


def inspect(label: str, agent: str, job: Framework) -> bool:
    """Whether `why` finds the job's ranks among its other processes, and sees it move."""
    report = json.loads(subprocess.run([agent, "why", "--output=json"], capture_output=True).stdout)
    is_right = report["motion"] == "Moving" and sum(group["count"] for group in report["groups"]) == job.ranks
    print(f"{label} why: {'yes' if is_right else 'NO'}. {report['verdict']}", flush=True)
    return is_right


def framework(agent: str, python: str, job: Framework) -> bool:
    label = f"{job.name} of {version(python, job.package)}, {job.ranks} ranks"
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={job.ranks}", "--master-addr=127.0.0.1"]
    command = [python, *(torchrun if job.needs_torchrun else []), str(ROOT / "tests/workloads" / job.script)]
    env = {"KINETO_USE_DAEMON": "1", "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        rig = Rig(agent, folder, abstract_socket=True)

        def workers() -> list[int]:
            return [int(file.name.removeprefix("worker-")) for file in rig.folder.glob("worker-*")]

        with rig.daemon(), rig.run("job", *command, folder, **env) as process:
            until(
                f"the ranks of {job.name}", lambda: len(workers()) == job.ranks or process.poll() is not None
            )
            if process.poll() is not None:
                print(f"{label}: the job ended: {(rig.folder / 'job.err').read_text()[-2000:]}", flush=True)
                return False
            return all([inspect(label, agent, job), *(check(label, rig, workers(), way) for way in NEEDED)])


def main(agent: str, *pythons: str) -> None:
    passed = [cuda_with_the_variable(python) for python in pythons]
    passed += [pytorch(agent, python, abstract) for python in pythons for abstract in (True, False)]
    passed += [framework(agent, pythons[-1], job) for job in FRAMEWORKS]
    sys.exit(0 if all(passed) else "something above failed")


main(*sys.argv[1:])
