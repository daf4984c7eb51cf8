"""Lets a check without root inspect its own jobs."""

import ctypes

PR_SET_PTRACER, ANY_PROCESS = 0x59616D61, -1


def allow_inspection() -> None:
    """Otherwise only root could read this process, under Yama."""
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(ANY_PROCESS), 0, 0, 0)
