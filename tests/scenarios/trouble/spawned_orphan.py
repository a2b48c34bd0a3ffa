"""spawned_orphan.py: a server starts an engine, which takes GPU memory, and is then killed. The engine waits on."""

import os
import queue
import signal
import subprocess
import sys

import gpu

if sys.argv[1:] == ["engine"]:
    gpu.start()
    gpu.allocate(4 * gpu.GIB)
    gpu.ready_to_hang()
    queue.Queue().get()
elif sys.argv[1:] == ["server"]:
    subprocess.Popen([sys.executable, "-B", __file__, "engine"], stdout=subprocess.PIPE).stdout.readline()
    os.kill(os.getpid(), signal.SIGKILL)
else:
    set_child_subreaper = 36
    gpu.libc.prctl(set_child_subreaper, 1)
    subprocess.run([sys.executable, "-B", __file__, "server"], check=False)
    gpu.ready_to_hang()
    gpu.sleep_for_ever()
