"""inference_server.py idle|kernel|queue|loop: a front end that listens, an engine behind a pipe, and two GPU workers
that spin on shared memory. One request has been served. With `idle` that is all. Otherwise the second worker is stuck
in the next one: on an endless kernel, on a queue that nothing fills, or in an endless loop."""

import ctypes
import mmap
import multiprocessing
import os
import queue
import socket

import gpu

FORK = multiprocessing.get_context("fork")
REQUEST, FIRST_ANSWER = 0, 1


def set_title(title):
    """Does what setproctitle does, which includes writing over the environment."""
    with open("/proc/self/stat", encoding="ascii") as stat:
        start, _, _, end = map(int, stat.read().rpartition(")")[2].split()[45:49])
    variables = dict(os.environ)
    gpu.libc.clearenv()
    os.environ.update(variables)
    ctypes.memmove(start, title.encode().ljust(end - start, b"\0"), end - start)
    set_name = 15
    gpu.libc.prctl(set_name, title.encode())


def await_value(shared, index, value):
    while shared[index] != value:
        os.sched_yield()


def worker(number, shared, fault):
    gpu.die_with_parent()
    set_title(f"Server::Worker_TP{number}")
    gpu.start()
    gpu.allocate(gpu.GIB)
    forward = gpu.kernel("forward")
    for request in range(1, 256):
        await_value(shared, REQUEST, request)
        trouble = fault if (number, request) == (1, 2) else None
        gpu.launch(forward, gpu.FOREVER if trouble == "kernel" else gpu.work(1))
        gpu.call("cuCtxSynchronize")
        if trouble == "queue":
            queue.Queue().get()
        while trouble == "loop":
            pass
        shared[FIRST_ANSWER + number] = request


def engine(front_end, fault):
    gpu.die_with_parent()
    set_title("Server::EngineCore")
    shared = mmap.mmap(-1, mmap.PAGESIZE)
    for number in range(2):
        FORK.Process(target=worker, args=(number, shared, fault)).start()
    while True:
        shared[REQUEST] = request = front_end.recv()
        for number in range(2):
            await_value(shared, FIRST_ANSWER + number, request)
        front_end.send(request)


def main():
    fault = gpu.mode("idle", "kernel", "queue", "loop")
    near, far = FORK.Pipe()
    FORK.Process(target=engine, args=(far, fault)).start()
    near.send(1)
    near.recv()
    if fault != "idle":
        near.send(2)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")
    listener.listen()
    gpu.ready_to_hang()
    listener.accept()


main()
