"""Makes its container's main process wait for a core for 20 s, as busy neighbours on a node do."""

import os
import time

end = time.monotonic() + 20
core = {min(os.sched_getaffinity(0))}
os.sched_setaffinity(0, core)
os.sched_setaffinity(1, core)
os.setpriority(os.PRIO_PROCESS, 1, 19)
os.fork()
os.fork()
while time.monotonic() < end:
    pass
