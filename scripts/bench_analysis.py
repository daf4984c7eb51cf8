"""Measures `kubectl gputrace analyze` beside Holistic Trace Analysis (HTA), on the same files.

Each figure is of a whole process: user plus system time, and peak resident memory. The programs
take turns, and the median is shown. The larger traces repeat the given one's events, later in time.
"""

import argparse
import gzip
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# The figures that both give: idle and compute time, and overlap.
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
print(analysis.get_temporal_breakdown(visualize=False))
print(analysis.get_comm_comp_overlap(visualize=False))
"""
CPU_TARGET, MEMORY_TARGET = 60, 15


def measure(viewers: Path, command: list[str | Path]) -> tuple[float, float]:
    """CPU seconds and megabytes."""
    # GNU time stands between, because a child's peak memory starts at its parent's.
    with tempfile.NamedTemporaryFile("r") as peak, tempfile.TemporaryFile("w+") as log:
        timed = [viewers / "bin/time", "--format", "%M", "--output", peak.name, *command]
        process = subprocess.Popen(timed, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()[-2000:]}")
        return usage.ru_utime + usage.ru_stime, int(peak.read()) * 1024 / 1e6


def enlarge(text: bytes, times: int, target: Path) -> None:
    """Takes a trace as libkineto lays it out, where only the event array ends at a line's start."""
    opening = re.search(rb'"traceEvents":\s*\[', text)
    closings = list(re.finditer(rb"\n\s*\]", text))
    if not opening or not closings:
        sys.exit("the trace is not laid out as libkineto writes it")
    start, end = opening.end(), closings[-1].start()
    pieces = re.split(rb'("ts": |"correlation": |"External id": |"id": |ProfilerStep#)(\d+)', text[start:end])
    keys, numbers = pieces[1::3], [int(number) for number in pieces[2::3]]
    strides = {}
    for key in set(keys):
        values = [number for other, number in zip(keys, numbers, strict=True) if other == key]
        strides[key] = max(values) - min(values) + 1 if key in (b'"ts": ', b"ProfilerStep#") else 10**7
    with gzip.open(target, "wb", compresslevel=6) as output:
        output.write(text[:start])
        for copy in range(times):
            pieces[2::3] = [b"%d" % (n + copy * strides[key]) for key, n in zip(keys, numbers, strict=True)]
            output.write((b"," if copy else b"") + b"".join(pieces))
        output.write(text[end:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the release build, with the example `stage`")
    parser.add_argument("viewers", type=Path, help="the folder that `install.sh viewers` fills")
    parser.add_argument("trace", type=Path, help="a gzipped trace with NCCL kernels")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10, 58], help="multiples of the trace")
    parser.add_argument("--runs", type=int, default=5, help="at size 1; larger traces run once")
    parser.add_argument(
        "--tracelens",
        help="the path of TraceLens_generate_perf_report_pytorch, to measure that too",
    )
    options = parser.parse_args()

    text = gzip.decompress(options.trace.read_bytes())
    stage = options.build / "examples/stage"
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, "trace.json.gz")
            if size == 1:
                trace.write_bytes(options.trace.read_bytes())
            else:
                enlarge(text, size, trace)
            commands: dict[str, list[str | Path]] = {
                "decompression alone": [stage, "decompress", trace],
                "agent: verify": [stage, "verify", trace],
                "agent: digest": [stage, "digest", trace],
                "analyze": [options.build / "kubectl-gputrace", "analyze", trace],
            }
            # Beyond this, HTA needs more memory than most machines have.
            if size <= 10:
                commands["HTA"] = [options.viewers / "bin/python", "-c", HTA, folder]
            if size == 1 and options.tracelens:
                tables = Path(folder, ".tables")
                commands["TraceLens"] = [
                    options.tracelens,
                    "--profile_json_path",
                    trace,
                    "--output_csvs_dir",
                    tables,
                ]
            runs = [
                {name: measure(options.viewers, command) for name, command in commands.items()}
                for _ in range(options.runs if size == 1 else 1)
            ]
        print(f"\n{len(text) * size / 1e6:.0f} MB of JSON, gzipped; runs: {len(runs)}")
        cpu = {name: statistics.median(run[name][0] for run in runs) for name in commands}
        memory = {name: statistics.median(run[name][1] for run in runs) for name in commands}
        for name in commands:
            print(f"  {name:20} {cpu[name]:8.3f} CPU s {memory[name]:8.1f} MB")
        if "HTA" in commands:
            for what, figures, target in ("CPU time", cpu, CPU_TARGET), ("memory", memory, MEMORY_TARGET):
                ratio = figures["HTA"] / figures["analyze"]
                outcome = "met" if ratio >= target else "MISSED"
                print(f"  {ratio:.0f} times less {what} than HTA (target {target}: {outcome})", flush=True)


if __name__ == "__main__":
    main()
