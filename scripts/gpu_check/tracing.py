"""The checks that trace a job."""

import statistics
import time
from pathlib import Path
from typing import NamedTuple

import kineto_log
import trace_file
from agent import Agent, Request
from job import Job
from kineto_log import Session
from machine import NEEDS_GPU, Machine
from results import MIB, Report
from trace_file import Contents

# A trace by duration is whole if it recorded this share of what was ordered.
WHOLE_SHARE = 0.9
# A job on a busy CPU may run no operator in less.
MIN_CPU_MILLISECONDS = 500


class Way(NamedTuple):
    """How long to trace. With neither length, the agent chooses."""

    name: str
    milliseconds: int | None = None
    iterations: int | None = None

    def flags(self, machine: Machine) -> list[str]:
        duration = self.milliseconds
        if duration and not machine.has_gpu:
            duration = max(duration, MIN_CPU_MILLISECONDS)
        lengths = {"--duration-ms": duration, "--iterations": self.iterations}
        return [f"{flag}={length}" for flag, length in lengths.items() if length]


class Scenario(NamedTuple):
    """A job in a style of `jobs/training.py`, and the traces to take of it, one right after the other."""

    style: str
    ways: list[Way]
    teardown: bool = False
    # Whether to begin with a request that makes the agent send its empty probe.
    probe: bool = False

    def run(self, machine: Machine, report: Report, folder: Path) -> None:
        if not machine.has_gpu and (self.teardown or self.style in ("graph", "dense-graph", "short-steps")):
            report.skip("all of it", NEEDS_GPU)
            return
        TracedJob(self, machine, report, folder).check()


def check_refusal(machine: Machine, report: Report, folder: Path) -> None:
    """A trace would kill a job that has a CUDA graph and tears CUPTI down, so the agent must take none."""
    if not machine.has_gpu:
        report.skip("all of it", NEEDS_GPU)
        return
    agent, job = Agent(machine.agent, folder), Job(machine, folder, "graph", TEARDOWN_CUPTI="1")
    agent.role(job.pid)
    error = agent.trace(job.pid, "refused").error
    report.expect("the trace is refused", "TeardownWithGraphs" in error, error)
    report.expect("the job goes on", bool(job.time_steps(2)) and not job.ending(), job.ending() or "")


class TracedJob:
    def __init__(self, scenario: Scenario, machine: Machine, report: Report, folder: Path) -> None:
        self.scenario, self.machine, self.report = scenario, machine, report
        self.agent = Agent(machine.agent, folder)
        variables = {"TEARDOWN_CUPTI": "1"} if scenario.teardown else {}
        self.job = Job(machine, folder, scenario.style, **variables)
        self.watch_seconds = 2 if machine.has_gpu else 0.5

    def check(self) -> None:
        job, report = self.job, self.report
        role = self.agent.role(job.pid)
        report.expect("the job polls, as a worker", role == "worker", role)
        step_before, gpu_memory_before = job.time_steps(self.watch_seconds), self.gpu_memory()
        if self.scenario.probe:
            self.send_probe()
        requests = [(way, self.request(way)) for way in self.scenario.ways]
        self.report_attach_memory()
        self.report_aftermath(step_before, gpu_memory_before)
        # Reading comes last. It would delay the next trace, and the times that the job's lines get.
        for way, request in requests:
            try:
                if request.file:
                    self.report_contents(way, request, trace_file.compress_and_read(request.file))
            except (KeyError, TypeError, ValueError) as error:
                report.fail(f"{way.name}: can be read", repr(error))

    def sessions(self, start: float = 0, end: float = float("inf")) -> list[Session]:
        return kineto_log.sessions(self.job.lines_between(start, end))

    def gpu_memory(self) -> int:
        gpus = self.agent.gpus()["sample"].get("gpus", [])
        return sum((gpu["memory"] or {}).get("usedBytes", 0) for gpu in gpus)

    def send_probe(self) -> None:
        request = self.agent.trace(self.job.pid, "probe", "--iterations=3")
        if not request.is_verified:
            self.report.skip("the probe", "the agent cannot watch traces here, and so sends none")
            return
        self.report.expect("iterations are refused", "NoOptimizerSteps" in request.error, request.error)
        sessions = self.sessions(request.began, request.ended)
        self.report.expect("the probe runs", bool(sessions), f"attach: {attach_times(sessions)}")

    def request(self, way: Way) -> Request:
        """Asks for a trace, and reports all that is known without reading it."""
        report, request = self.report, self.agent.trace(self.job.pid, way.name, *way.flags(self.machine))
        took = f"after {request.ended - request.began:.1f} s"
        report.expect(f"{way.name}: is stored", request.file is not None, f"{took} {request.error}")
        if request.is_verified:
            report.observe(f"{way.name}: attempts", f"{request.attempts}, after {request.samples} samples")
        report.observe(f"{way.name}: attach time", attach_times(self.sessions(request.began, request.ended)))
        if request.warnings:
            report.observe(f"{way.name}: the agent's warnings", " ".join(request.warnings))
        if complaints := kineto_log.complaints(self.job.lines_between(request.began, request.ended)):
            report.observe(f"{way.name}: libkineto's warnings", "; ".join(complaints))
        if longest := max(self.job.steps(request.began, request.ended), default=None):
            report.observe(f"{way.name}: longest step meanwhile", milliseconds(longest))
        return request

    def report_attach_memory(self) -> None:
        first = next((session for session in self.sessions() if session.attached), None)
        if not first or not first.attached:
            return
        before = self.job.memory_before(first.opened)
        growth = f"{(self.job.memory_after(first.attached) - before) / MIB:+.0f} MiB"
        if first.started:
            growth += f"; {(self.job.memory_after(first.started) - before) / MIB:+.0f} MiB with its warm-up"
        self.report.observe("resident memory of the first attach", f"{growth}, from {before / MIB:.0f} MiB")

    def report_aftermath(self, step_before: float | None, gpu_memory_before: int) -> None:
        job, report = self.job, self.report
        # CUPTI's teardown runs in the background, after the file is written.
        time.sleep(1 if self.scenario.teardown else 0)
        step_after = job.time_steps(self.watch_seconds)
        ending = job.ending()
        report.expect("the job goes on", bool(step_after and not ending), ending or "")
        # The probes share the GPU with other checks.
        is_alone = not self.scenario.probe
        if step_before and step_after and is_alone:
            change = f"{milliseconds(step_before)}, {milliseconds(step_after)}"
            report.observe("step time before, after", f"{change} ({step_after / step_before - 1:+.1%})")
        if self.scenario.teardown:
            words = [line.text for line in job.lines]
            begun, done = (
                sum(f"teardownCupti {end}" in w for w in words) for end in ("starting", "complete")
            )
            report.observe("teardowns", f"{begun} begun, {done} complete")
        if ending:
            return
        if gpu_memory_before and is_alone:
            report.observe("GPU memory after", f"{(self.gpu_memory() - gpu_memory_before) / MIB:+.0f} MiB")
        report.observe("at its end, the script", job.stop(8))

    def report_contents(self, way: Way, request: Request, trace: Contents) -> None:
        report, name = self.report, way.name
        if self.machine.has_gpu:
            counts = f"{trace.kernels} kernels, {trace.operators} operators"
            report.expect(f"{name}: holds kernels", trace.kernels > 0, counts)
        else:
            report.expect(f"{name}: holds operators", trace.operators > 0, trace.operators)
        if way.iterations:
            # Recording stops on another thread, so a short step more can slip in.
            steps = trace.optimizer_steps
            report.expect(f"{name}: holds {way.iterations} steps", steps >= way.iterations, steps)
        recorded = [session for session in self.sessions(request.began, request.ended) if session.started]
        if recorded and trace.start and trace.seconds:
            self.report_window(name, recorded[-1], trace.start, trace.seconds)
            if way == self.scenario.ways[0]:
                self.report_cost(name, recorded[0], request, trace, trace.seconds)
        else:
            report.fail(f"{name}: its times are known", "libkineto's log or the trace lacks them")
        if trace.lead_seconds is not None and self.scenario.style == "no-sync":
            early = (
                f"{trace.kernels_without_launch} of {trace.kernels} kernels were launched before the window"
            )
            report.observe(f"{name}: the CPU's lead", f"{milliseconds(trace.lead_seconds)}; {early}")
        if self.scenario.style == "collective":
            self.report_collectives(name, trace)

    def report_window(self, name: str, session: Session, start: float, seconds: float) -> None:
        length = milliseconds(seconds)
        if session.planned_start:
            self.report.observe(f"{name}: lateness", milliseconds(start - session.planned_start))
        if session.planned_seconds:
            length += f" of {milliseconds(session.planned_seconds)}"
        # Without CUPTI, a late start says only that the machine is busy.
        if session.planned_seconds and self.machine.has_gpu:
            is_whole = seconds >= WHOLE_SHARE * session.planned_seconds
            self.report.expect(f"{name}: recorded length", is_whole, length)
        else:
            self.report.observe(f"{name}: recorded length", length)
        if steps := self.job.steps(start, start + seconds):
            self.report.observe(f"{name}: step time while recording", milliseconds(statistics.median(steps)))

    def report_cost(
        self, name: str, first: Session, request: Request, trace: Contents, seconds: float
    ) -> None:
        """Only for a job's first trace, since later ones use its memory again."""
        attached = self.job.memory_after(first.started or first.opened)
        memory = self.job.peak_memory(request.began, request.ended) - attached
        for what, size in (("memory", memory), ("file size", trace.size)):
            rates = f"{size / MIB / seconds:.1f} MiB a second, {size / trace.events:.0f} bytes an event"
            self.report.observe(f"{name}: {what}", f"{rates} ({size / MIB:.1f} MiB, {trace.events} events)")

    def report_collectives(self, name: str, trace: Contents) -> None:
        if not self.machine.has_gpu:
            self.report.skip(f"{name}: record_param_comms, distributedInfo", NEEDS_GPU)
            return
        calls = f"{trace.collective_calls} calls; {trace.kernels_with_group} kernels name their group"
        self.report.expect(f"{name}: holds record_param_comms", trace.collective_calls > 0, calls)
        self.report.observe(f"{name}: distributedInfo", trace.distributed_info or "absent")


def attach_times(sessions: list[Session]) -> str:
    """One for each session. The agent's samples and probes are sessions too."""
    times = [milliseconds(one.attached - one.opened) if one.attached else "unfinished" for one in sessions]
    return ", then ".join(times) or "libkineto began no session"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{2 if abs(seconds) < 0.1 else 0}f} ms"
