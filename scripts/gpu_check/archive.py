"""Packs the checks' traces and logs into an archive of a limited size."""

import io
import os
import tarfile
from pathlib import Path

from results import MIB

LIMIT_BYTES = 16 * MIB
MAX_LOG_BYTES = MIB
# A trace is `.json` until its check has compressed it.
TRACE_SUFFIXES = (".gz", ".json")


def pack(folder: Path, archive: Path, limit: int = LIMIT_BYTES) -> list[str]:
    """Packs the files directly in each check's folder, and names those that it left out."""
    sizes = {file: file.stat().st_size for file in folder.glob("*/*") if file.is_file()}
    traces = sorted((file for file in sizes if file.suffix in TRACE_SUFFIXES), key=sizes.__getitem__)
    logs = sorted(sizes.keys() - traces, key=sizes.__getitem__)
    # The last is the first to go: the largest trace, and a log only when no trace is left.
    kept, left_out = logs + traces, []
    # Traces are compressed already, so this spares the writing of an archive that cannot fit.
    excess = sum(sizes[file] for file in traces) - limit
    while True:
        while excess >= 0 and kept:
            file = kept.pop()
            left_out.append(f"{file.relative_to(folder)} ({sizes[file] / MIB:.1f} MiB)")
            excess -= max(sizes[file], 1)
        write(folder, sorted(kept), archive)
        excess = archive.stat().st_size - limit
        if excess < 0 or not kept:
            return left_out


def write(folder: Path, files: list[Path], archive: Path) -> None:
    with tarfile.open(archive, "w:gz", compresslevel=3) as tar:
        for file in files:
            content = file.read_bytes() if file.suffix in TRACE_SUFFIXES else both_ends(file)
            entry = tarfile.TarInfo(str(file.relative_to(folder)))
            entry.size, entry.mtime = len(content), int(file.stat().st_mtime)
            tar.addfile(entry, io.BytesIO(content))


def both_ends(log: Path) -> bytes:
    """A log, less its middle if it is long."""
    if log.stat().st_size <= MAX_LOG_BYTES:
        return log.read_bytes()
    with log.open("rb") as file:
        head = file.read(MAX_LOG_BYTES // 2)
        file.seek(-(MAX_LOG_BYTES // 2), os.SEEK_END)
        return head + b"\n[the middle of this log is left out]\n" + file.read()
