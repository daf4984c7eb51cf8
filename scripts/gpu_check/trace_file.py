"""What a trace holds."""

import gzip
import json
import shutil
import statistics
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple


class Contents(NamedTuple):
    size: int
    events: int
    operators: int
    kernels: int
    optimizer_steps: int
    # The recording's start in seconds from the epoch, and its length. An empty trace may have neither.
    start: float | None
    seconds: float | None
    # The median time from a kernel's launch to its start.
    lead_seconds: float | None
    kernels_without_launch: int
    collective_calls: int
    kernels_with_group: int
    distributed_info: Any


def read(text: bytes) -> Contents:
    # Kernel names and host names are not always UTF-8, nor are control characters escaped.
    trace = json.loads(text.decode(errors="replace"), strict=False)
    events = trace["traceEvents"]
    categories = Counter(event.get("cat") for event in events)
    kernels = [event for event in events if event.get("cat") == "kernel"]
    launches = {
        event["args"]["correlation"]: event["ts"]
        for event in events
        if event.get("cat") in ("cuda_runtime", "cuda_driver") and "correlation" in event.get("args", {})
    }
    launched = [(kernel["ts"], launches.get(kernel.get("args", {}).get("correlation"))) for kernel in kernels]
    leads = [(began - launch) / 1e6 for began, launch in launched if launch is not None]
    span = next((event for event in events if event.get("cat") == "Trace"), None)
    # A trace repeats each annotation on the GPU's timeline, in another category.
    annotations = [event["name"] for event in events if event.get("cat") == "user_annotation"]
    return Contents(
        size=len(text),
        events=len(events),
        operators=categories["cpu_op"],
        kernels=len(kernels),
        optimizer_steps=sum(name.startswith("Optimizer.step") for name in annotations),
        start=trace.get("baseTimeNanoseconds", 0) / 1e9 + span["ts"] / 1e6 if span else None,
        seconds=span["dur"] / 1e6 if span else None,
        lead_seconds=statistics.median(leads) if leads else None,
        kernels_without_launch=len(kernels) - len(leads),
        collective_calls=sum(event.get("name") == "record_param_comms" for event in events),
        kernels_with_group=sum("Process Group Name" in kernel.get("args", {}) for kernel in kernels),
        distributed_info=trace.get("distributedInfo"),
    )


def compress_and_read(file: Path) -> Contents:
    """Compresses first, so that the archive gets even a trace that cannot be read."""
    compressed = file.with_name(file.name + ".gz")
    with file.open("rb") as source, gzip.open(compressed, "wb", compresslevel=6) as target:
        shutil.copyfileobj(source, target)
    text = file.read_bytes()
    file.unlink()
    return read(text)
