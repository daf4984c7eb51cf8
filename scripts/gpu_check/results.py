"""The rows that checks report, and the table that they make."""

import enum
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MIB = 1 << 20
MAX_DETAIL_CHARACTERS = 700


class Result(enum.Enum):
    PASS = "pass"
    FAIL = "fail"
    OBSERVED = "observed"  # A figure, or a known hazard of PyTorch's.
    SKIPPED = "skipped"  # It cannot be checked on this machine.
    NOT_RUN = "not run"  # The run ended before its turn.


class Row(NamedTuple):
    check: str
    what: str
    result: Result
    detail: str


class Report:
    """One check's rows. Each goes into a file at once, so that it outlasts a crash of the check."""

    def __init__(self, check: str, file: Path) -> None:
        self.check, self.file = check, file
        # While this names a known hazard, a failure is only observed.
        self.hazard = ""

    def add(self, what: str, result: Result, detail: object = "") -> None:
        if result == Result.FAIL and self.hazard:
            result, detail = Result.OBSERVED, f"no, as is known {self.hazard}. {detail}"
        with self.file.open("a", encoding="utf-8") as file:
            file.write(json.dumps([what, result.value, str(detail)]) + "\n")

    def expect(self, what: str, holds: bool, detail: object = "") -> None:
        self.add(what, Result.PASS if holds else Result.FAIL, detail)

    def fail(self, what: str, detail: object) -> None:
        self.add(what, Result.FAIL, detail)

    def observe(self, what: str, detail: object) -> None:
        self.add(what, Result.OBSERVED, detail)

    def skip(self, what: str, why: str) -> None:
        self.add(what, Result.SKIPPED, why)

    def rows(self) -> list[Row]:
        fields = map(json.loads, whole_lines(self.file))
        return [Row(self.check, what, Result(result), detail) for what, result, detail in fields]


def whole_lines(file: Path) -> list[str]:
    """The lines of a file that may not be there yet, less a last one that is still being written."""
    return file.read_text(encoding="utf-8", errors="replace").split("\n")[:-1] if file.exists() else []


def is_good(rows: Sequence[Row]) -> bool:
    return not any(row.result in (Result.FAIL, Result.NOT_RUN) for row in rows)


def summary(rows: Sequence[Row]) -> str:
    counts = Counter(row.result for row in rows)
    return ", ".join(f"{counts[result]} {result.value}" for result in Result)


def table_line(row: Row) -> str:
    detail = " ".join(row.detail.split()).replace("|", "/")
    if len(detail) > MAX_DETAIL_CHARACTERS:
        detail = detail[:MAX_DETAIL_CHARACTERS] + "..."
    return f"| {row.check:<15} | {row.what:<56} | {row.result.value:<8} | {detail} |"


def table(rows: Sequence[Row]) -> str:
    head = ["# gputrace's GPU check", "", summary(rows), "", "| Check | What | Result | Detail |"]
    return "\n".join([*head, "|---|---|---|---|", *map(table_line, rows), ""])
