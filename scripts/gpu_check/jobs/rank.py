"""One rank of a DDP job, which reads its fault from FOLDER/fault at each step. rank.py DEVICE FOLDER

slow-loader   Rank 1 takes longer to read a batch.
slow-gpu      Rank 1 runs a long kernel in each step.
stuck-loader  Rank 1 reads no batch for as long as the fault lasts.
other-call    Rank 1 calls another collective than the others. The job does not recover.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from ptrace import allow_inspection
from torch import Tensor, nn

DEVICE, FOLDER = sys.argv[1], Path(sys.argv[2])
RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FAULTY_RANK = 1
WIDTH = 256
READ_SECONDS, DELAY_SECONDS = 0.1, 0.08
# About as long as the delay, at the 2 GHz of a recent GPU.
DELAY_CYCLES = 160_000_000


def has_fault(name: str) -> bool:
    return RANK == FAULTY_RANK and (FOLDER / "fault").read_text() == name


def wait_for_shard() -> None:
    while has_fault("stuck-loader"):
        time.sleep(0.5)


def decode_slowly() -> None:
    time.sleep(DELAY_SECONDS)


def read_batch() -> Tensor:
    time.sleep(READ_SECONDS)
    wait_for_shard()
    if has_fault("slow-loader"):
        decode_slowly()
    return torch.randn(64, WIDTH).to(DEVICE)


def share_loss(loss: Tensor) -> None:
    if has_fault("other-call"):
        dist.broadcast(loss, src=0)
    else:
        dist.all_reduce(loss)


def choose_gpu() -> None:
    count = torch.cuda.device_count()
    torch.cuda.set_device(RANK % count)
    if count < WORLD_SIZE:
        # NCCL refuses two ranks of one host on the same GPU. As separate hosts, they talk over sockets.
        os.environ["NCCL_HOSTID"] = f"host-of-rank-{RANK}"


def main() -> None:
    allow_inspection()
    torch.set_num_threads(1)
    if DEVICE == "cuda":
        choose_gpu()
    dist.init_process_group(
        "nccl" if DEVICE == "cuda" else "gloo",
        (FOLDER / "ipc/store").as_uri(),
        rank=RANK,
        world_size=WORLD_SIZE,
    )
    layers = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
    model = nn.parallel.DistributedDataParallel(layers.to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    with (FOLDER / f"steps{RANK}.log").open("w", buffering=1) as steps:
        while True:
            began = time.perf_counter()
            loss = model(read_batch()).square().mean()
            if has_fault("slow-gpu"):
                getattr(torch.cuda, "_sleep")(DELAY_CYCLES)  # noqa: B009
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            share_loss(loss.detach())
            loss.item()
            steps.write(f"{time.time():.4f} {time.perf_counter() - began:.6f}\n")


main()
