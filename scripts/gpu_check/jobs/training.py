"""A job that runs until SIGTERM, and notes each step's end and length. training.py DEVICE STYLE FILE

long-steps      A small vision transformer with a large batch, so that the GPU sets the pace.
no-sync         The same, but no step waits for the GPU.
short-steps     A small batch, so that launches set the pace and CUPTI's cost shows.
collective      Short steps under DDP, with a world of one.
graph           Short steps, each one replay of a CUDA graph.
dense-graph     A CUDA graph of tiny kernels, for the most events in a second.
inference       Short steps with no optimizer.
matrix-product  Large matrix products, for the most power.
"""

import faulthandler
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from ptrace import allow_inspection
from torch import Tensor, nn

DEVICE, STYLE, STEPS_FILE = sys.argv[1:]
ON_GPU = DEVICE == "cuda"
WIDTH, HEADS, IMAGE_SIDE = (1024, 16, 256) if ON_GPU else (16, 2, 32)
CLASSES = 10
Step = Callable[[], Tensor]


class Model(nn.Module):
    """On a GPU it uses cuDNN, cuBLAS and fused attention, whose kernels CUPTI has to go through."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, kernel_size=16, stride=16)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0.0, batch_first=True)
                for _ in range(2 if ON_GPU else 1)
            )
        )
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        # Every GPU has float16. A CUDA graph cannot hold autocast's cache.
        with torch.autocast(DEVICE, torch.float16, enabled=ON_GPU, cache_enabled=False):
            tokens = self.patches(images).flatten(2).transpose(1, 2).contiguous()
            return nn.functional.cross_entropy(self.head(self.layers(tokens).mean(1)), labels)


def batch() -> tuple[Tensor, Tensor]:
    size = 2
    if ON_GPU and STYLE in ("long-steps", "no-sync"):
        # An image takes some 30 MiB, so this fills a fifth of what is free.
        size = min(max(6 * (torch.cuda.mem_get_info()[0] >> 30), size), 512)
    images = torch.randn(size, 3, IMAGE_SIDE, IMAGE_SIDE, device=DEVICE)
    return images, torch.randint(CLASSES, (size,), device=DEVICE)


def training(model: nn.Module) -> Step:
    inputs = batch()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, capturable=STYLE == "graph")

    def step() -> Tensor:
        optimizer.zero_grad(set_to_none=True)
        loss: Tensor = model(*inputs)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    return step


def collective() -> Step:
    meeting_place = (Path(STEPS_FILE).parent / "ipc/store").as_uri()
    dist.init_process_group("nccl" if ON_GPU else "gloo", meeting_place, rank=0, world_size=1)
    train = training(nn.parallel.DistributedDataParallel(Model().to(DEVICE)))

    def step() -> Tensor:
        loss = train()
        # With one rank, NCCL launches a kernel for a mean but none for a sum. Gloo has no mean.
        dist.all_reduce(loss, dist.ReduceOp.AVG if ON_GPU else dist.ReduceOp.SUM)
        return loss

    return step


def graph() -> Step:
    train = training(Model().to(DEVICE))
    # PyTorch wants a few steps on a side stream before it captures one.
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            train()
    torch.cuda.current_stream().wait_stream(side)
    return Replay(train)


def dense_graph() -> Step:
    counter = torch.zeros(1, device=DEVICE)

    def count() -> Tensor:
        for _ in range(2000):
            counter.add_(1)
        return counter

    count()
    return Replay(count)


class Replay:
    def __init__(self, step: Step) -> None:
        # The graph has only the addresses of the model and the batch, which live as long as the step.
        self.step, self.graph = step, torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.loss = step()

    def __call__(self) -> Tensor:
        self.graph.replay()
        return self.loss


def inference() -> Step:
    model, inputs = Model().to(DEVICE).requires_grad_(False), batch()
    return lambda: model(*inputs)


def matrix_product() -> Step:
    matrix = torch.randn(8192, 8192, device=DEVICE, dtype=torch.float16)

    def step() -> Tensor:
        for _ in range(7):
            torch.mm(matrix, matrix)
        return torch.mm(matrix, matrix)[0, 0]

    return step


def main() -> None:
    allow_inspection()
    faulthandler.enable()
    torch.set_num_threads(1)
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    if ON_GPU:
        torch.cuda.set_device(0)
    special = {
        "collective": collective,
        "graph": graph,
        "dense-graph": dense_graph,
        "inference": inference,
        "matrix-product": matrix_product,
    }
    step = special[STYLE]() if STYLE in special else training(Model().to(DEVICE))
    with open(STEPS_FILE, "w", buffering=1) as steps:
        while not stopping.is_set():
            began = time.perf_counter()
            result = step()
            if STYLE != "no-sync":
                result.item()
            if not ON_GPU:
                # It stands for the GPU's work, and leaves the CPU to other tests.
                time.sleep(0.05)
            steps.write(f"{time.time():.4f} {time.perf_counter() - began:.6f}\n")
    if STYLE == "collective":
        dist.destroy_process_group()


main()
