"""Runs checks, and leaves the two files."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import archive
from results import MIB, Result, Row, is_good, summary, table, table_line
from runner import Check, Runner

TABLE, ARCHIVE = "results.md", "traces.tar.gz"
# After the checks' deadline, for ending their processes and for the archive.
CLOSING_SECONDS = 25


def run_and_save(checks: Sequence[Check], out: Path, seconds: float) -> bool:
    """Says whether every check ran, and none failed."""
    # If even the closing hangs, this signal ends us. The table is on the disk by then.
    signal.alarm(int(seconds) + CLOSING_SECONDS)
    out.mkdir(parents=True, exist_ok=True)
    (out / ARCHIVE).unlink(missing_ok=True)
    rows: list[Row] = []

    def save(new: list[Row], waiting: Sequence[Check] = ()) -> None:
        """Writes the table as it would be true if we were killed now."""
        rows.extend(new)
        unfinished = [Row(check.name, "all of it", Result.NOT_RUN, "the run was killed") for check in waiting]
        (out / TABLE).write_text(table(rows + unfinished), encoding="utf-8")
        say("".join(table_line(row) + "\n" for row in new))

    save([], checks)
    # libkineto needs a short path for its socket, and by default writes only below /tmp.
    parent = "/tmp" if os.access("/tmp", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="gpu-check-", dir=parent, ignore_cleanup_errors=True) as name:
        started = time.monotonic()
        for done, new in enumerate(Runner(Path(name), started + seconds).run(checks), 1):
            save(new, checks[done:])
        save(pack(Path(name), out / ARCHIVE))
    save([Row("run", "took", Result.OBSERVED, f"{time.monotonic() - started:.0f} s")])
    say(f"{summary(rows)}. See {out / TABLE} and {out / ARCHIVE}.\n")
    signal.alarm(0)
    return is_good(rows)


def pack(folder: Path, file: Path) -> list[Row]:
    try:
        left_out = archive.pack(folder, file)
    except OSError as error:
        return [Row("run", "the archive", Result.FAIL, str(error))]
    size = Row("run", "the archive", Result.OBSERVED, f"{file.stat().st_size / MIB:.1f} MiB")
    return [size, *(Row("run", "left out of the archive", Result.OBSERVED, name) for name in left_out)]


def say(text: str) -> None:
    """A terminal that has gone must not cost the results."""
    with contextlib.suppress(OSError):
        os.write(1, text.encode(errors="replace"))
