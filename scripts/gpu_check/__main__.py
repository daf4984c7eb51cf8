"""Checks gputrace on a real GPU, and leaves results.md and traces.tar.gz in a folder."""

import argparse
import sys
from pathlib import Path

import plan
from machine import Machine
from outputs import run_and_save

# With the closing, a run stays under 10 minutes.
SECONDS = 560


def main() -> None:
    beside = Path(__file__).resolve().parent / "gputrace-standalone"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the two files")
    parser.add_argument("--python", default=sys.executable, help="a Python with PyTorch (default: this one)")
    parser.add_argument("--agent", default=str(beside), help="gputrace-standalone (default: the bundle's)")
    parser.add_argument("--cpu", action="store_true", help="train on the CPU, and skip what needs a GPU")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="the time for all checks together")
    parser.add_argument("--only", action="append", choices=plan.NAMES, help="run this check; can be repeated")
    options = parser.parse_args()
    if options.seconds < 0:
        parser.error("--seconds cannot be negative")
    checks = plan.checks(Machine(options.agent, options.python, not options.cpu), options.only or plan.NAMES)
    try:
        sys.exit(0 if run_and_save(checks, options.out, options.seconds) else 1)
    except OSError as error:
        sys.exit(f"error: {error}")


main()
