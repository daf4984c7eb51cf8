"""The costliest job to trace: tiny operators with no pause. It also saves a checkpoint ten times a second."""

import time

import torch

torch.set_num_threads(1)
value, weights = torch.ones(2), torch.ones(50_000)
while True:
    until = time.monotonic() + 0.1
    while time.monotonic() < until:
        value = value + 1
    torch.save(weights, "/tmp/checkpoint")
    print("step ", flush=True)
