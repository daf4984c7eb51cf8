"""Issues known collectives in a world of one, and then stands still: collectives.py DEVICE FOLDER

On a GPU it then waits at `.item()`, behind a kernel that runs for minutes and one more collective.
"""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from ptrace import allow_inspection

DEVICE, FOLDER = sys.argv[1], Path(sys.argv[2])
CALLS = 30

allow_inspection()
backend = "nccl" if DEVICE == "cuda" else "gloo"
dist.init_process_group(backend, init_method=f"file://{FOLDER}/store", rank=0, world_size=1)
gradients = torch.ones(3, 500, device=DEVICE)
for _ in range(CALLS):
    dist.all_reduce(gradients)
    gradients.sum().item()
    time.sleep(0.02)
# NCCL's watchdog retires an entry a moment after it has finished.
time.sleep(1)
if DEVICE == "cuda":
    getattr(torch.cuda, "_sleep")(10**12)  # noqa: B009
    dist.all_reduce(gradients)
(FOLDER / "standing").touch()
gradients.sum().item()
time.sleep(3600)
