"""Reads the times of profiler sessions from what libkineto prints with KINETO_LOG_LEVEL=0."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Line(NamedTuple):
    # When we read it. libkineto's own times are in whole seconds.
    time: float
    text: str


@dataclass
class Session:
    """Times are seconds from the epoch, and `None` if the session did not get that far."""

    opened: float
    # The last config's PROFILE_START_TIME and ACTIVITIES_DURATION_MSECS, for a trace by duration.
    planned_start: float | None
    planned_seconds: float | None
    attached: float | None = None
    started: float | None = None


def sessions(lines: Iterable[Line]) -> list[Session]:
    found: list[Session] = []
    config: dict[str, float] = {}
    activated: float | None = None
    for time, text in lines:
        key, _, value = text.strip().partition("=")
        if "Received config from dyno" in text:
            config = {}
        elif key in ("PROFILE_START_TIME", "ACTIVITIES_DURATION_MSECS") and value.isdigit():
            config[key] = int(value) / 1000
        # libkineto takes up the config, makes its file, attaches CUPTI, and then says when it will start.
        elif "] Received on-demand activity trace request" in text:
            activated = time
        elif "] Tracing to " in text:
            start, seconds = config.get("PROFILE_START_TIME"), config.get("ACTIVITIES_DURATION_MSECS")
            found.append(Session(activated or time, start or None, seconds or None))
            activated = None
        elif found and "] Tracing starting " in text:
            found[-1].attached = time
        elif found and "] Tracing started" in text:
            found[-1].started = time
    return found


def complaints(lines: Iterable[Line]) -> list[str]:
    """libkineto's warnings and errors, each once."""
    texts = (line.text for line in lines if line.text.startswith(("WARNING:", "ERROR:")))
    return list(dict.fromkeys(text.partition("] ")[2].strip() for text in texts))
