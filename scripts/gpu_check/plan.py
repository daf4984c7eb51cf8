"""The checks, in the order in which they run."""

from functools import partial

import inspection
import ranks
import startup
import telemetry
from machine import Machine
from runner import Check
from tracing import Scenario, Way, check_refusal

DEFAULT = Way("default")
BY_STEPS = Way("iterations", iterations=3)
# Short steps may write some 100 MiB a second, and every trace should fit into the archive.
FIRST, SECOND = Way("first", milliseconds=150), Way("second", milliseconds=150)

# Each name is also a folder in a socket's path, which leaves room for 20 characters. Every kind of
# check comes once before any variant, in case the time runs out. The numbers are limits in seconds.
CHECKS = [
    ("versions", 90, startup.check_versions),
    ("first-trace", 120, Scenario("long-steps", [DEFAULT, BY_STEPS]).run),
    ("variable", 60, startup.check_variable),
    ("probe", 100, Scenario("inference", [FIRST], probe=True).run),
    ("probe-teardown", 100, Scenario("inference", [FIRST], teardown=True, probe=True).run),
    ("nvml", 50, telemetry.check),
    ("nccl", 80, Scenario("collective", [FIRST, SECOND]).run),
    ("why", 60, inspection.check),
    ("ranks", 130, ranks.check),
    ("teardown", 80, Scenario("short-steps", [FIRST, SECOND], teardown=True).run),
    ("graph", 80, Scenario("graph", [FIRST, SECOND]).run),
    ("no-sync", 80, Scenario("no-sync", [BY_STEPS, Way("duration", milliseconds=500)]).run),
    ("no-teardown", 80, Scenario("short-steps", [FIRST, SECOND]).run),
    ("nccl-teardown", 80, Scenario("collective", [FIRST, SECOND], teardown=True).run),
    ("graph-teardown", 80, check_refusal),
    ("dense-graph", 80, Scenario("dense-graph", [Way("first", milliseconds=500)]).run),
    ("why-cost", 60, inspection.check_cost),
]
NAMES = [name for name, _, _ in CHECKS]
# These time no steps, so they can share the GPU.
SIDE_BY_SIDE = ("variable", "probe", "probe-teardown")


def checks(machine: Machine, names: list[str]) -> list[Check]:
    """On the CPU no figure matters, so there every check runs at once."""
    return [
        Check(
            name,
            machine.limit(limit),
            partial(run, machine),
            needs_quiet=machine.has_gpu and name not in SIDE_BY_SIDE,
        )
        for name, limit, run in CHECKS
        if name in names
    ]
