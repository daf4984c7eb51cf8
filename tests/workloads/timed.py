"""Trains a small model, and prints each step's start, length and resident memory."""

import os
import time

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(12)))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
batch = torch.ones(128, 256)
while True:
    started, clock = time.time(), time.perf_counter()
    loss = model(batch).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    took = time.perf_counter() - clock
    with open("/proc/self/statm") as statm:
        print(started, took, int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE"), flush=True)
