"""Compares what the agent reads from NVML with nvidia-smi, under a large matrix product."""

import csv
import json
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

from agent import Agent
from job import Job
from machine import NEEDS_GPU, Machine
from results import MIB, Report

FIELDS = "uuid,name,driver_version,memory.total,memory.used,utilization.gpu,temperature.gpu,power.draw"
# NVML's bits, lowest first.
THROTTLE_REASONS = (
    "Idle",
    "ApplicationClocks",
    "PowerCap",
    "HardwareSlowdown",
    "SyncBoost",
    "SoftwareThermal",
    "HardwareThermal",
    "PowerBrake",
    "DisplayClocks",
)
LOAD_SAMPLES = 8


def check(machine: Machine, report: Report, folder: Path) -> None:
    if not machine.has_gpu:
        report.skip("all of it", NEEDS_GPU)
        return
    agent, job = Agent(machine.agent, folder), Job(machine, folder, "matrix-product")
    answers = []
    for _ in range(LOAD_SAMPLES):
        time.sleep(1)
        answers.append(agent.gpus())
    (folder / "samples.log").write_text("".join(json.dumps(answer) + "\n" for answer in answers))
    report.expect("the job goes on", not job.ending(), job.ending() or "")
    report_load(report, [answer["sample"] for answer in answers])
    # By now the power and the temperature change only slowly.
    compare(report, nvidia_smi(f"--query-gpu={FIELDS}"), agent.gpus())
    report_process(report, job.pid, nvidia_smi("--query-compute-apps=pid"), agent.gpus()["sample"])
    # Newer drivers call the field clocks_event_reasons, and still take this name.
    report.observe("nvidia-smi's throttle mask", nvidia_smi("--query-gpu=clocks_throttle_reasons.active"))


def nvidia_smi(query: str) -> str:
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    said = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", timeout=15)
    return said.stdout if said.returncode == 0 else f"[nvidia-smi failed: {' '.join(said.stdout.split())}]"


def compare(report: Report, listing: str, answer: dict[str, Any]) -> None:
    """The two sample at different moments, so what changes gets a margin."""
    rows = list(csv.reader(listing.splitlines(), skipinitialspace=True))
    inventory = answer["inventory"]
    listed, sampled = (
        {gpu.get("uuid"): gpu for gpu in answer[part].get("gpus", [])} for part in ("inventory", "sample")
    )
    theirs = {row[0] for row in rows}
    detail = f"{len(listed)} listed and {len(sampled)} sampled; nvidia-smi has {sorted(theirs)}"
    are_same = bool(theirs) and set(listed) == set(sampled) == theirs
    report.expect("the same GPUs as nvidia-smi", are_same, f"{detail} {inventory.get('message', '')}")
    for uuid, name, driver, *figures in (row for row in rows if row[0] in listed and row[0] in sampled):
        gpu, now = listed[uuid], sampled[uuid]
        label, identity = f"GPU {gpu['index']}", (gpu.get("model"), inventory.get("driverVersion"))
        report.expect(
            f"{label}: model and driver", identity == (name, driver), f"{identity}; {name}, {driver}"
        )
        report.expect(f"{label}: is healthy", now["health"] == "Healthy", f"{now['health']} {now['message']}")
        ours = [
            ("MiB in all", gpu.get("memoryBytes"), MIB, 1),
            ("MiB used", (now["memory"] or {}).get("usedBytes"), MIB, 256),
            ("% busy", now["utilizationPercent"], 1, 25),
            ("degrees", now["temperatureCelsius"], 1, 5),
            ("W", now["powerMilliwatts"], 1000, 75),
        ]
        for figure, (unit, value, scale, margin) in zip(figures, ours, strict=True):
            found = float("nan") if value is None else value / scale
            detail = f"{found:.0f}; nvidia-smi has {figure}"
            if figure.replace(".", "", 1).isdigit():
                report.expect(f"{label}: {unit}", abs(found - float(figure)) <= margin, detail)
            else:
                report.skip(f"{label}: {unit}", detail)


def report_process(report: Report, pid: int, listing: str, sample: dict[str, Any]) -> None:
    ours = [process["pid"] for gpu in sample.get("gpus", []) for process in gpu["processes"] or []]
    what, theirs = "NVML lists the job's pid", listing.split()
    detail = f"the job is {pid}; the agent has {ours}, and nvidia-smi {theirs}"
    if pid in ours or str(pid) in theirs:
        report.expect(what, pid in ours, detail)
    else:
        report.observe(what, f"no, as in a container with its own pids: {detail}")


def report_load(report: Report, samples: list[dict[str, Any]]) -> None:
    readings = [gpu for sample in samples for gpu in sample.get("gpus", [])]
    if not readings:
        report.fail("the agent samples the GPUs", "it gave no sample")
        return
    busiest = max(readings, key=lambda gpu: gpu["utilizationPercent"] or 0)["uuid"]
    readings = [gpu for gpu in readings if gpu["uuid"] == busiest]
    masks = [gpu["throttle"] for gpu in readings if gpu["throttle"] is not None]
    counts = Counter(name for mask in masks for bit, name in enumerate(THROTTLE_REASONS) if mask >> bit & 1)
    reasons = ", ".join(f"{name} in {count}" for name, count in counts.items()) or "none"
    report.observe("throttle reasons under load", f"{reasons} of {len(masks)} samples")
    for what, key, scale in (
        ("SM clock in MHz", "smClockMhz", 1),
        ("power in W", "powerMilliwatts", 1000),
        ("power limit in W", "powerLimitMilliwatts", 1000),
        ("degrees", "temperatureCelsius", 1),
    ):
        values = (f"{gpu[key] / scale:.0f}" for gpu in readings if gpu[key] is not None)
        report.observe(f"{what}, each second", " ".join(values) or "unknown")
