"""What the framework programs share: telling the test where they are, and never outliving it."""

import ctypes
import select
import signal
import sys
import time


def say(*words):
    # One write, so that the lines of several processes never mix.
    sys.stdout.write(" ".join(map(str, words)) + "\n")
    sys.stdout.flush()


def safety_alarm():
    """Ends a process that its test forgot. A forked child needs its own."""
    signal.alarm(300)


def die_with_parent():
    """torchrun gives each rank a session of its own, which killing the launcher's group would miss."""
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def steps():
    """Counts for the SECONDS in the first argument or, without them, until stdin closes."""
    deadline = time.monotonic() + float(sys.argv[1]) if len(sys.argv) > 1 else None
    step = 0
    while time.monotonic() < deadline if deadline else not stdin_closed():
        yield step
        step += 1


def stdin_closed():
    return bool(select.select([sys.stdin], [], [], 0)[0]) and not sys.stdin.buffer.read1()
