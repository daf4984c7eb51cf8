"""One rank of a job that trains in a chosen way, and logs when each step ends: paced.py CASE FOLDER

CASE is `ddp` or `fsdp`, and then any of these words, joined by `+`:

    even         identical layers, so that all buckets of gradients are alike
    accumulate   four micro-batches in a step, of which only the last reduces gradients
    clip         four micro-batches that all reduce gradients, which are then clipped
    log          a loss is reduced at every fifth step
    evaluate     an evaluation of PAUSE_SECONDS at every PAUSE_EVERY-th step
    checkpoint   a checkpoint of that length, halfway between

It obeys the file `slow` in the folder, which holds "RANK WHERE PERCENT". WHERE is `log` or `hang`.
"""

import contextlib
import functools
import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from directions import read_delay
from torch import nn

WORDS, FOLDER = sys.argv[1].split("+"), Path(sys.argv[2])
RANK = int(os.environ["RANK"])
STEP_SECONDS = float(os.environ.get("STEP_MS", "200")) / 1000
PAUSE_SECONDS = float(os.environ.get("PAUSE_SECONDS", "3"))
PAUSE_EVERY = int(os.environ.get("PAUSE_EVERY", "40"))
MICRO_BATCHES = 4 if {"accumulate", "clip"} & set(WORDS) else 1
WIDTH = 64
delay = functools.partial(read_delay, FOLDER, RANK, STEP_SECONDS)


def build():
    layers = [nn.Linear(WIDTH, WIDTH) for _ in range(4)]
    model = nn.Sequential(*layers, *([] if "even" in WORDS else [nn.Linear(WIDTH, 24)]))
    if WORDS[0] == "ddp":
        return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=WIDTH * WIDTH * 4 / 2**20)
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for layer in layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def accumulate(model):
    for index in range(MICRO_BATCHES):
        is_skipped = "accumulate" in WORDS and index < MICRO_BATCHES - 1
        if WORDS[0] == "fsdp":
            model.set_requires_gradient_sync(not is_skipped)
        with model.no_sync() if is_skipped and WORDS[0] == "ddp" else contextlib.nullcontext():
            time.sleep(STEP_SECONDS / MICRO_BATCHES)  # It stands for the GPU's work.
            loss = model(torch.randn(8, WIDTH)).square().mean()
            loss.backward()
    return loss.detach()


@torch.no_grad()
def evaluate(model):
    for _ in range(round(PAUSE_SECONDS / 0.1)):
        time.sleep(0.1)
        scores = model(torch.randn(8, WIDTH))
        dist.all_gather([torch.empty_like(scores) for _ in range(dist.get_world_size())], scores)
    dist.all_reduce(torch.ones(2))


def save_checkpoint():
    end = time.monotonic() + PAUSE_SECONDS
    with open(FOLDER / "checkpoint", "wb", buffering=0) if RANK == 0 else contextlib.nullcontext() as file:
        while file and time.monotonic() < end:
            file.write(bytes(50_000))
            time.sleep(0.05)
    dist.barrier()


def wait_for_storage():
    """Blocks until something is written to the pipe `storage` in the folder."""
    (FOLDER / "slow").unlink()
    os.mkfifo(FOLDER / "storage")
    open(FOLDER / "storage").read()  # mark: hang
    (FOLDER / "storage").unlink()


torch.set_num_threads(1)
dist.init_process_group("gloo")
model = build()
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
log = open(FOLDER / f"steps.{RANK}", "w", buffering=1)
for step in itertools.count(1):
    loss = accumulate(model)
    if "clip" in WORDS:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    if "log" in WORDS and step % 5 == 0:
        dist.all_reduce(loss)
    if seconds := delay("log"):
        time.sleep(seconds)  # mark: log
    print(step, time.monotonic(), file=log)
    (FOLDER / f"ready.{RANK}").touch()
    if delay("hang"):
        wait_for_storage()
    if "evaluate" in WORDS and step % PAUSE_EVERY == 0:
        evaluate(model)
    if "checkpoint" in WORDS and step % PAUSE_EVERY == PAUSE_EVERY // 2:
        save_checkpoint()
