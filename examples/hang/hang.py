"""A job of four ranks that hangs: at step 20, rank 2 reads from storage that never answers.

It needs no launcher and no variable.
"""

import ctypes
import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

RANKS = 4
PR_SET_PDEATHSIG, PR_SET_PTRACER, ANY_PROCESS = 1, 0x59616D61, -1


def prepare_for_demo() -> None:
    """A real job needs neither of these, since there the agent is root."""
    prctl = ctypes.CDLL(None).prctl
    # End with the parent, and let an agent without root read this process under Yama.
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    prctl(PR_SET_PTRACER, ctypes.c_long(ANY_PROCESS), 0, 0, 0)


def read_shard(path: Path) -> torch.Tensor:
    with path.open("rb") as shard:
        return torch.tensor(list(shard.read()), dtype=torch.float32)


def train(rank: int, folder: Path) -> None:
    prepare_for_demo()
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    for step in range(1000):
        if rank == 0:
            print("step", step, flush=True)
        gradients = read_shard(folder / ("stalled" if (rank, step) == (2, 20) else "shard"))
        dist.all_reduce(gradients)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "shard").write_bytes(bytes(1000))
        os.mkfifo(folder / "stalled")  # stands for a dead network mount
        forking = multiprocessing.get_context("fork")
        ranks = [forking.Process(target=train, args=(rank, folder)) for rank in range(RANKS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()


if __name__ == "__main__":
    main()
