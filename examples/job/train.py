"""A small model that trains for ever, alone or under torchrun. It knows nothing of gputrace.

Each batch of the rank in SLOW_RANK takes SLOW_MS (50) longer to load. While the job runs, a rank in the
file SLOW_RANK_FILE (/tmp/slow-rank) takes its place, and -1 slows none. To make a rank hang, make
a FIFO named /tmp/shard-RANK.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

RANK = os.environ.get("RANK", "0")
SLOW_SECONDS = float(os.environ.get("SLOW_MS") or 50) / 1000
SLOW_RANK_FILE = Path(os.environ.get("SLOW_RANK_FILE", "/tmp/slow-rank"))


def is_slow() -> bool:
    try:
        return SLOW_RANK_FILE.read_text().strip() == RANK
    except OSError:
        return os.environ.get("SLOW_RANK") == RANK


class Batches(IterableDataset[torch.Tensor]):
    def __iter__(self) -> Iterator[torch.Tensor]:
        while True:
            if is_slow():
                time.sleep(SLOW_SECONDS)  # stands for a slow disk
            shard = Path(f"/tmp/shard-{RANK}")
            if shard.exists():
                shard.read_bytes()  # a FIFO stands for a dead network mount
            yield torch.randn(32, 64)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 8))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        with torch.profiler.record_function("forward"):
            time.sleep(0.05)  # stands for the work of a large model
            scores: torch.Tensor = self.layers(batch)
        return scores


def main() -> None:
    torch.set_num_threads(1)
    model: nn.Module = Model()
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    for step, batch in enumerate(DataLoader(Batches(), batch_size=None)):
        with torch.profiler.record_function(f"example step {step}"):
            loss = nn.functional.cross_entropy(model(batch), batch[:, :8].argmax(dim=1))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step} loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
