"""Tests of what only a GPU would otherwise show: its traces, a slow attach, and NVML's answers."""

import gzip
import json
import os
import shutil
import tempfile
import unittest
from pathlib import Path

import kineto_log
import telemetry
import trace_file
from agent import Agent, count_orders
from kineto_log import Line, Session
from machine import until
from results import Report

UUID = "GPU-00000000-0000-4000-8000-000000000000"


class Logs(unittest.TestCase):
    def test_a_slow_attach_and_a_session_that_never_started(self) -> None:
        head = "INFO:2026-01-01 00:00:00 7:9 File.cpp:1]"
        texts = {
            1: f"{head} Received config from dyno:",
            2: "ACTIVITIES_DURATION_MSECS=500",
            3: "PROFILE_START_TIME=12000",
            4: f"{head} Received on-demand activity trace request by  profile timestamp = 12",
            5: f"{head} Tracing to temporary file /tmp/a",
            11: f"{head} Tracing starting in 1s",
            13: f"{head} Tracing started 1000ms late!",
            14: f"{head} Received config from dyno:",
            15: "ACTIVITIES_DURATION_MSECS=0",
            16: f"{head} Tracing to temporary file /tmp/b",
        }
        found = kineto_log.sessions(Line(*line) for line in texts.items())
        self.assertEqual(found, [Session(4, 12, 0.5, attached=11, started=13), Session(16, None, None)])

    def test_samples_are_not_attempts(self) -> None:
        order = '2026-01-01T00:00:00Z  INFO gputrace_node::capture::service: order request="dyno"'
        log = [f"{order} attempt=1 purpose=Pacing", "INFO another: line"]
        log += [f"{order} attempt={attempt} purpose=BatchedTrace" for attempt in (1, 2)]
        self.assertEqual(count_orders(log), (2, 1))


@unittest.skipUnless(os.environ.get("GPUTRACE_TEST_TRACES"), "needs the real traces")
class Traces(unittest.TestCase):
    def test_a_real_nccl_trace(self) -> None:
        file = Path(os.environ["GPUTRACE_TEST_TRACES"]) / "single/a100-nccl-fractional-times.json.gz"
        trace = trace_file.read(gzip.decompress(file.read_bytes()))
        self.assertEqual((trace.kernels, trace.operators, trace.optimizer_steps), (2700, 14346, 3))
        self.assertEqual((trace.collective_calls, trace.kernels_with_group), (27, 21))
        self.assertEqual((trace.kernels_without_launch, trace.distributed_info["world_size"]), (0, 2))
        self.assertAlmostEqual(trace.seconds or 0, 0.696, places=3)
        self.assertAlmostEqual(trace.lead_seconds or 0, 13e-6, places=6)


class Nvml(unittest.TestCase):
    """The real agent, with the stand-in for the driver's library."""

    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        folder = Path(temporary.name)
        processes = [{"pid": 7, "memoryMiB": 2048, "utilization": 99}]
        scene = {"gpus": [{"powerWatts": 690, "throttle": ["PowerCap"], "processes": processes}]}
        (folder / "nvml.json").write_text(json.dumps(scene))
        library = shutil.copy(os.environ["GPUTRACE_TEST_NVML"], folder)
        agent = Agent(os.environ["GPUTRACE_TEST_AGENT"], folder, f"--gpu-library={library}")
        self.addCleanup(agent.process.wait)
        self.addCleanup(agent.process.kill)
        until("a sample", lambda: agent.gpus()["sample"].get("gpus"), 30)
        self.answer, self.report = agent.gpus(), Report("nvml", folder / "rows")

    def results(self) -> dict[str, str]:
        return {row.what: row.result.value for row in self.report.rows()}

    def test_a_figure_may_differ_only_by_its_margin(self) -> None:
        listing = f"{UUID}, NVIDIA H100 80GB HBM3, 570.86.15, 81920, 2100, 100, 60, [N/A]\n"
        telemetry.compare(self.report, listing, self.answer)
        others = {what: result for what, result in self.results().items() if result != "pass"}
        self.assertEqual(others, {"GPU 0: degrees": "fail", "GPU 0: W": "skipped"})
        self.assertEqual(len(self.results()), 8)

    def test_other_gpus_are_a_failure(self) -> None:
        telemetry.compare(self.report, "[nvidia-smi failed]", self.answer)
        self.assertEqual(self.results(), {"the same GPUs as nvidia-smi": "fail"})

    def test_a_pid_that_nvidia_smi_lacks_too_is_no_failure(self) -> None:
        for pid, listing in ((7, "7\n"), (8, "7\n8\n"), (8, "7\n")):
            telemetry.report_process(self.report, pid, listing, self.answer["sample"])
        self.assertEqual([row.result.value for row in self.report.rows()], ["pass", "fail", "observed"])

    def test_the_throttle_reasons_are_named(self) -> None:
        telemetry.report_load(self.report, [self.answer["sample"]] * 2)
        details = [row.detail for row in self.report.rows()]
        self.assertEqual(details[:3], ["PowerCap in 2 of 2 samples", "1980 1980", "690 690"])
