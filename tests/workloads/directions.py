"""The file `slow`, with which a test directs a running job. It holds "RANK WHERE PERCENT"."""


def read_delay(folder, own_rank, step_seconds, where):
    """The seconds that this rank is told to lose at this place."""
    try:
        rank, place, percent = (folder / "slow").read_text().split()
    except (OSError, ValueError):
        return 0
    return step_seconds * float(percent) / 100 if place == where and rank in (str(own_rank), "all") else 0
