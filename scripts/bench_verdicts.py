"""Scores `kubectl gputrace analyze` on real PyTorch jobs with a planted fault, on CPU with Gloo."""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from loopback_job import rank_environment

RUNNER = Path(__file__).resolve().parent / "verdicts/profile_job.py"
TIMEOUT_SECONDS = 240


@dataclass
class Case:
    script: str
    ranks: int
    fault: str
    # The kinds of finding of which one must lead. None stands for a job with no finding.
    leads: tuple[str | None, ...]
    stragglers: list[int] = field(default_factory=list)
    # What the verdict must say.
    says: str = ""
    record: str = ""
    steps: int = 8


# These two sleep outside their models in every step, which is rightly the program's own code.
HEALTHY_BUT_SLEEPING = (None, "HostCode")
CASES = [
    Case("hf.py", 2, "none", (None,)),
    Case("hf.py", 2, "collate", ("Straggler",), [1], "data loader"),
    Case("hf.py", 2, "gc", ("Straggler",), [1], "garbage collection", "stacks"),
    Case("hf.py", 2, "gcrot", ("RotatingStraggler",)),
    Case("hf.py", 2, "longseq", ("Straggler",), [1], "512", "shapes"),
    Case("hf.py", 2, "ckpt", ("PeriodicStall",), [0], steps=22),
    Case("hf.py", 2, "slowloader", ("DataLoader",)),
    Case("hf.py", 2, "regress", ("HostCode",), says="on_step_end", record="stacks"),
    Case("pl.py", 2, "none", HEALTHY_BUT_SLEEPING),
    Case("pl.py", 2, "log", ("Straggler",), [0], "on_train_batch_end", "stacks"),
    Case("pl.py", 2, "data", ("Straggler",), [1], "data loader"),
    Case("pl.py", 2, "slowfwd", ("Straggler",), [1]),
    Case("fsdp_tp.py", 4, "none", HEALTHY_BUT_SLEEPING),
    Case("fsdp_tp.py", 4, "3 1.5", ("Straggler",), [3], "my_preprocessing"),
    Case("fsdp_tp.py", 4, "23 1.5", ("Straggler",), [2, 3], "my_preprocessing"),
    Case("pp.py", 3, "none", ("PipelineBubble",)),
    Case("pp.py", 3, "slow", ("PipelineImbalance",), [1]),
]


def trace(case: Case, python: Path, jobs: Path, folder: Path, port: int) -> None:
    def start(rank: int) -> subprocess.Popen[bytes]:
        environment = rank_environment(rank, case.ranks, port) | {"TRACED_STEPS": str(case.steps)}
        output = folder / f"rank{rank}.json"
        command = [
            str(python),
            str(RUNNER),
            str(jobs / case.script),
            case.fault,
            str(output),
            *case.record.split(),
        ]
        with (folder / f"rank{rank}.log").open("w") as log:
            return subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)

    ranks = [start(rank) for rank in range(case.ranks)]
    try:
        for rank in ranks:
            rank.wait(TIMEOUT_SECONDS)
    finally:
        for rank in ranks:
            rank.kill()


def is_right(case: Case, plugin: Path, folder: Path) -> bool:
    traces = sorted(folder.glob("rank*.json"))
    if len(traces) < case.ranks:
        print(f"FAILED {case.script} {case.fault}:\n{(folder / 'rank0.log').read_text()[-1500:]}")
        return False
    report = json.loads(subprocess.check_output([plugin, "analyze", "--output=json", *traces]))
    # Only a finding that is no caveat has a gain.
    lead = next((finding["kind"] for finding in report["findings"] if "gainPercent" in finding), None)
    named = sorted(straggler["rank"] for straggler in report["stragglers"])
    right = lead in case.leads and named == case.stragglers and case.says in report["verdict"]
    print(f"{'right' if right else 'WRONG'} {case.script} {case.fault}: {report['verdict']}", flush=True)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugin", type=Path)
    parser.add_argument("python", type=Path, help="one with PyTorch, Transformers and Lightning")
    parser.add_argument("jobs", type=Path, help="the folder of the jobs' scripts")
    parser.add_argument("--keep", type=Path, help="keep the traces in this folder")
    options = parser.parse_args()
    right = 0
    with tempfile.TemporaryDirectory() as temporary:
        for number, case in enumerate(CASES):
            folder = (options.keep or Path(temporary)).resolve() / f"{case.script}-{case.fault}"
            folder.mkdir(parents=True)
            trace(case, options.python.absolute(), options.jobs.resolve(), folder, 29500 + number)
            right += is_right(case, options.plugin, folder)
    print(f"Real jobs that came out right: {right} of {len(CASES)}")


if __name__ == "__main__":
    main()
