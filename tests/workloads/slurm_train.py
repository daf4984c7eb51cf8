"""One task of a Slurm job. Rank 1 blocks once its job's FIFO exists."""

import itertools
import os
import time

import torch
import torch.distributed as dist

JOB, RANK = os.environ["SLURM_JOB_ID"], int(os.environ["SLURM_PROCID"])


def read_shard():
    if RANK == 1 and os.path.exists(f"stall{JOB}"):
        open(f"stall{JOB}").read()
    time.sleep(0.05)


torch.set_num_threads(1)
store = f"file://{os.getcwd()}/store{JOB}"
dist.init_process_group("gloo", init_method=store, rank=RANK, world_size=int(os.environ["SLURM_NTASKS"]))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in itertools.count():
    read_shard()
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
    print("step", step, flush=True)
