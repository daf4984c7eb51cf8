"""What the checks run with, and the environment that keeps their processes to themselves."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

JOBS = Path(__file__).resolve().parent / "jobs"
NEEDS_GPU = "needs a GPU"
# The caller's settings of these would change what is measured, or lead to another daemon.
HIDDEN_VARIABLES = ("KINETO_", "GPUTRACE_", "TEARDOWN_CUPTI", "DISABLE_CUPTI", "SLURM_JOB_ID", "TORCHELASTIC")


class Machine(NamedTuple):
    agent: str
    python: str
    has_gpu: bool

    @property
    def device(self) -> str:
        return "cuda" if self.has_gpu else "cpu"

    def limit(self, seconds: float) -> float:
        """A time limit. On the CPU, every job starts at once, and often beside other tests."""
        return seconds if self.has_gpu else 3 * seconds


def private_environment(folder: Path) -> dict[str, str]:
    """Only an agent and a job with the same folder find each other."""
    private = folder / "ipc"
    if not private.exists():
        private.mkdir()
        (private / "libkineto.conf").write_text("ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n")
    return {name: value for name, value in os.environ.items() if not name.startswith(HIDDEN_VARIABLES)} | {
        "KINETO_IPC_SOCKET_DIR": str(private),
        # Newer releases write nowhere else, and a trace that the agent cannot watch goes straight here.
        "KINETO_ONDEMAND_TRACE_DIR": str(folder),
        "KINETO_CONFIG": str(private / "libkineto.conf"),
        "KINETO_LOG_LEVEL": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_DEBUG": "WARN",
    }


def until(what: str, holds: Callable[[], object], seconds: float) -> None:
    limit = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > limit:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(0.1)
