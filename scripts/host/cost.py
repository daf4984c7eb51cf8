"""What tracing costs a job that keeps one core busy. cost.py AGENT PYTHON"""

import sys
import tempfile
import time

from rig import Rig

SECONDS = 10

with tempfile.TemporaryDirectory() as folder:
    rig = Rig(sys.argv[1], folder, abstract_socket=True)
    with rig.job(sys.argv[2]) as pid:
        print("no agent:", rig.observe(SECONDS))
        with rig.daemon():
            rig.until_polling(pid)
            print("an idle agent:", rig.observe(SECONDS))
            start = time.time() + 5
            window = f"--profile-start-time={start * 1e3:.0f}", f"--duration-ms={SECONDS * 1000}"
            trace = rig.trace(pid, *window)
            print(f"during a trace of {SECONDS} s:", rig.describe(start, start + SECONDS))
            size = trace.stat().st_size / 1e6
            print(f"while its {size:.0f} MB are written:", rig.describe(start + SECONDS, time.time()))
            print("after it:", rig.observe(SECONDS))
