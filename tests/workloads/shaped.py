"""A job shaped like a real one, alone or as a rank. shaped.py STEP_MS [two-optimizers | gan]"""

import itertools
import os
import sys
import time

import torch
import torch.distributed as dist

seconds, modes = float(sys.argv[1]) / 1000, sys.argv[2:]
torch.set_num_threads(1)
if "WORLD_SIZE" in os.environ:
    dist.init_process_group("gloo")
first, second = torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)
groups = [[first], [second]] if modes else [[first, second]]
optimizers = [torch.optim.SGD(torch.nn.ModuleList(group).parameters(), lr=1e-4) for group in groups]
batch = torch.ones(4, 16)

for step in itertools.count():
    print("step", step, flush=True)
    with torch.profiler.record_function(f"shaped step {step}"):
        time.sleep(seconds)
        second(first(batch)).mean().backward()
        if dist.is_initialized():
            dist.all_reduce(torch.ones(1))
    optimizers[0].step()
    if "gan" in modes:
        second(batch).mean().backward()
    for optimizer in optimizers[1:]:
        optimizer.step()
