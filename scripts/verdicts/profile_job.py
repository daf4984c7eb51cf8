"""Runs one rank of an unchanged training script, and traces some of its steps.

    profile_job.py SCRIPT FAULT OUTPUT [stacks] [shapes]

The script reads the name of its fault from /ctl/mode, and gets FAULT. Its steps are counted by its
optimizer, and the trace has no marks of the profiler's, like one that an agent takes.
"""

import io
import os
import runpy
import sys
import time
from typing import IO, Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

WARM_UP_STEPS = 4
TRACED_STEPS = int(os.environ.get("TRACED_STEPS", "8"))


def main() -> None:
    script, fault, output, *options = sys.argv[1:]
    profiler = torch.profiler.profile(with_stack="stacks" in options, record_shapes="shapes" in options)
    steps = 0

    def count_step(*_: object) -> None:
        nonlocal steps
        steps += 1
        if steps == WARM_UP_STEPS - 1:
            profiler.prepare_trace()
        elif steps == WARM_UP_STEPS:
            profiler.start_trace()
        elif steps == WARM_UP_STEPS + TRACED_STEPS:
            profiler.stop_trace()
            profiler.export_chrome_trace(output)
            # The other ranks may still need this one to finish their last collective.
            time.sleep(3)
            os._exit(0)

    def open_with_fault(file: Any, *arguments: Any, **keywords: Any) -> IO[Any]:
        return io.StringIO(fault) if file == "/ctl/mode" else open(file, *arguments, **keywords)

    register_optimizer_step_post_hook(count_step)
    sys.argv = [script]
    runpy.run_path(script, {"open": open_with_fault}, run_name="__main__")


if __name__ == "__main__":
    main()
