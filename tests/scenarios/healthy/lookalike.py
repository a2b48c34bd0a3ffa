"""lookalike.py MODE [FILE]: programs whose calls and waits resemble those of another state than their own.

Healthy: `download`, `backoff`, `rejected_request`, `probing_worker`, `supervisor FILE`, `sender`, `deep_queue`.
In trouble: `refused_launches`, `idle_synchroniser`, `lock_reader FILE`, `lock_beside_listener`."""

import ctypes
import os
import pathlib
import signal
import socket
import subprocess
import sys
import threading
import time

import gpu


def start():
    gpu.start()
    gpu.allocate(gpu.GIB)
    return gpu.kernel("step")


def step(kernel):
    gpu.launch(kernel, gpu.work(2))
    gpu.call("cuCtxSynchronize")


def try_to_allocate(size):
    return gpu.attempt("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), size) == 0


def read_slowly(between=lambda: None):
    while True:
        pathlib.Path(gpu.__file__).read_bytes()
        between()
        time.sleep(0.05)


def in_child(work):
    if os.fork() == 0:
        gpu.die_with_parent()
        work()
        os._exit(0)


def train():
    kernel = start()
    while True:
        step(kernel)
        time.sleep(0.02)


def download():
    near, far = socket.socketpair()

    def serve():
        while far.send(bytes(1 << 16)):
            time.sleep(0.01)

    in_child(serve)
    start()
    buffer = bytearray(1 << 20)
    while near.recv_into(buffer):
        pass


def sender():
    """Exits with 1 if a blocking send is cut short, which only a signal or a tracer can do."""
    near, far = socket.socketpair()

    def drain():
        while far.recv(1 << 16):
            pass

    in_child(drain)
    start()
    block = bytes(32 * gpu.MIB)
    while near.send(block) == len(block):
        pass
    sys.exit(1)


def backoff():
    start()
    size = 4096 * gpu.GIB
    while not try_to_allocate(size):
        size //= 2
    read_slowly(lambda: gpu.call("cuMemFree_v2", gpu.allocate(gpu.MIB)))


def rejected_request():
    step(start())
    try_to_allocate(4096 * gpu.GIB)
    socket.create_server(("127.0.0.1", 0)).accept()


def probing_worker():
    kernel = start()
    in_child(lambda: (gpu.attempt("cuInit", 0), read_slowly()))
    while True:
        step(kernel)
        time.sleep(0.02)


def supervisor():
    checkpoint = pathlib.Path(sys.argv[2])
    checkpoint.touch()
    worker = subprocess.Popen([sys.executable, "-B", __file__, "train"])
    while worker.poll() is None:
        checkpoint.stat()
        time.sleep(0.1)


def deep_queue():
    kernel = start()
    for _ in range(500):
        gpu.launch(kernel, gpu.work(100))
    gpu.call("cuCtxSynchronize")


def refused_launches():
    kernel = start()
    for _ in range(20):
        gpu.attempt("cuLaunchKernel", kernel, 0, 1, 1, 4096, 1, 1, 0, 0, None, None)
    sys.exit(1)


def idle_synchroniser():
    step(start())
    context = gpu.make("cuCtxGetCurrent")

    def synchronise():
        gpu.call("cuCtxSetCurrent", context)
        while True:
            gpu.call("cuStreamSynchronize", 0)
            time.sleep(0.3)

    gpu.thread(synchronise)
    gpu.held_by_a_thread(gpu.Mutex()).__enter__()


def lock_reader():
    start()
    lock = pathlib.Path(sys.argv[2])
    lock.write_text("99999")
    while lock.read_text():
        time.sleep(0.2)


def lock_beside_listener():
    step(start())
    gpu.thread(socket.create_server(("127.0.0.1", 0)).accept)
    gpu.allocate(gpu.GIB)
    gpu.held_by_a_thread(threading.Lock()).acquire()


signal.alarm(gpu.SAFETY_SECONDS)
globals()[sys.argv[1]]()
