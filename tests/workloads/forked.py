"""Runs a script as several ranks that share one import of torch: forked.py SCRIPT CASE FOLDER

Each pod of an indexed Job has RANKS of the WORLD_SIZE ranks. As under `mp.spawn`, no rank's variables show
in /proc. It logs "step ready" once a rank has made the file `ready.RANK` in the folder. With EXEC_RANKS,
each rank imports torch itself, which a trace needs.
"""

import contextlib
import glob
import os
import runpy
import sys
import time

if "EXEC_RANKS" not in os.environ:
    import torch._dynamo  # noqa: F401

sys.argv.pop(0)
RANKS = int(os.environ.get("RANKS", "4"))
FIRST = RANKS * int(os.environ.get("JOB_COMPLETION_INDEX", "0"))
DEFAULTS = {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": "lo"}

for rank in range(FIRST, FIRST + RANKS):
    if os.fork() == 0:
        os.environ.update(DEFAULTS | dict(os.environ) | {"RANK": str(rank)})
        if "EXEC_RANKS" in os.environ:
            os.execv(sys.executable, [sys.executable, *sys.argv])
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()

while not glob.glob(f"{sys.argv[2]}/ready.*"):
    time.sleep(0.05)
print("step ready", flush=True)
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
