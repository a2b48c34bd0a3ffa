"""ranks.py MODE: starts three ranks that all-reduce with NCCL. The last rank holds the others up, and MODE says how.

sleeps       It sleeps in place of its fourth step.
breakpoint   It stops at a debugger's prompt, which the launcher hides.
unjoined     It never joins, and the others poll their non-blocking communicators.
serves       It listens for a request. This is healthy.
tokenises    It computes on the host. This is healthy.
"""

import ctypes
import itertools
import os
import socket
import subprocess
import sys
import time

import gpu

SIZE = 3
GOOD_STEPS = 3
IN_PROGRESS, FLOAT, SUM = 7, 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


class Config(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("magic", ctypes.c_uint),
        ("version", ctypes.c_uint),
        ("blocking", ctypes.c_int),
    ]


def check(result):
    if result not in (0, IN_PROGRESS):
        sys.exit(f"NCCL gave {result}")


def join(nccl, rank, unique_id, is_blocking):
    communicator, state = ctypes.c_void_p(), ctypes.c_int(IN_PROGRESS)
    config = Config(ctypes.sizeof(Config), 0xCAFEBEEF, 23207, is_blocking)
    check(nccl.ncclCommInitRankConfig(ctypes.byref(communicator), SIZE, unique_id, rank, ctypes.byref(config)))
    while state.value == IN_PROGRESS:
        time.sleep(0.002)
        check(nccl.ncclCommGetAsyncError(communicator, ctypes.byref(state)))
    return communicator


def stay_away(mode):
    gpu.ready()
    if mode == "breakpoint":
        sys.stdout = sys.stderr
        breakpoint()  # noqa: T100 - it is the scenario
    elif mode == "serves":
        listener = socket.socket(socket.AF_UNIX)
        listener.bind("")
        listener.listen()
        listener.accept()
    elif mode == "tokenises":
        with open(os.devnull, "wb", buffering=0) as sink:
            sink.writelines(str(sorted(range(number % 5000), key=str)).encode() for number in itertools.count())
    time.sleep(gpu.SAFETY_SECONDS)


def train(mode, nccl, rank, unique_id):
    gpu.die_with_parent()
    gpu.call("cuInit", 0)
    gpu.call("cuCtxSetCurrent", gpu.make("cuDevicePrimaryCtxRetain", 0))
    gradients, is_odd = ctypes.c_void_p(gpu.allocate(gpu.GIB)), rank == SIZE - 1
    if is_odd and mode == "unjoined":
        stay_away(mode)
    communicator = join(nccl, rank, unique_id, mode != "unjoined")
    for step in range(GOOD_STEPS + 1):
        if is_odd and step == GOOD_STEPS:
            stay_away(mode)
        check(nccl.ncclAllReduce(gradients, gradients, ctypes.c_size_t(1024), FLOAT, SUM, communicator, None))
        gpu.call("cuStreamSynchronize", 0)


def main():
    mode, nccl = gpu.mode("sleeps", "breakpoint", "unjoined", "serves", "tokenises"), ctypes.CDLL("libnccl.so.2")
    if sys.argv[2:]:
        train(mode, nccl, int(os.environ["RANK"]), UniqueId.from_buffer_copy(bytes.fromhex(sys.argv[2])))
        return
    unique_id = UniqueId()
    check(nccl.ncclGetUniqueId(ctypes.byref(unique_id)))
    command = [sys.executable, __file__, mode, bytes(unique_id).hex()]
    variables = [{**os.environ, "RANK": str(rank), "WORLD_SIZE": str(SIZE)} for rank in range(SIZE)]
    for rank in [subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) for env in variables]:
        rank.wait()


main()
