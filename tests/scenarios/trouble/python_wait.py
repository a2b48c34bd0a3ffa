"""python_wait.py MODE: trains for a moment, and then gets into one of Python's waits, which nothing will end. Each mode
is a function below."""

import asyncio
import concurrent.futures
import importlib.abc
import importlib.util
import itertools
import logging
import multiprocessing
import os
import queue
import re
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
import zlib

import gpu

FORK = multiprocessing.get_context("fork")


def start(target, name, daemon=True):
    thread = threading.Thread(target=target, name=name, daemon=daemon)
    thread.start()
    return thread


def producer_raised():
    batches = queue.Queue()
    start(lambda: batches.put({}["label"]), "producer").join()
    batches.get()


def behind_heartbeat():
    def heartbeat():
        while True:
            print("alive", file=sys.stderr)
            time.sleep(0.1)

    start(heartbeat, "beat")
    queue.SimpleQueue().get()


def owner_ended():
    cache = threading.RLock()
    # The main thread's later threads could reuse the owner's id.
    start(cache.acquire, "loader").join()
    cache.acquire()


def rlock_cycle():
    table, index, both_hold = threading.RLock(), threading.RLock(), threading.Barrier(2)

    def compact():
        with index:
            both_hold.wait()
            table.acquire()

    start(compact, "compactor")
    with table:
        both_hold.wait()
        index.acquire()


def logging_lock():
    class Remote(logging.Handler):
        def emit(self, _record):
            is_emitting.set()
            threading.Event().wait()

    is_emitting, log = threading.Event(), logging.getLogger("train")
    log.addHandler(Remote())
    start(lambda: log.warning("step"), "reporter")
    is_emitting.wait()
    log.warning("loss")


def hold_and_wait(lock):
    """Gives `lock` once a thread has taken it, and waits for an event that nothing sets."""

    def hold():
        with lock:
            is_held.set()
            threading.Event().wait()

    is_held = threading.Event()
    start(hold, "holder")
    is_held.wait()
    return lock


def plain_lock():
    hold_and_wait(threading.Lock()).acquire()


def missed_notification():
    changed = threading.Condition()
    with changed:
        changed.notify()
        changed.wait()


def event_never_set():
    threading.Event().wait()


def thread_never_ends():
    start(queue.Queue().get, "writer").join()


def import_lock():
    class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
        def find_spec(self, name, _path, _target=None):
            return importlib.util.spec_from_loader(name, self) if name == "plugin" else None

        def exec_module(self, _module):
            # The module's body waits for a thread that imports the module.
            start(lambda: importlib.import_module("plugin"), "warm-up").join()

    sys.meta_path.append(Finder())
    importlib.import_module("plugin")


def nested_future():
    executor = concurrent.futures.ThreadPoolExecutor(1)
    executor.submit(lambda: executor.submit(int).result()).result()


def lost_future():
    async def serve():
        await asyncio.get_running_loop().create_future()

    asyncio.run(serve())


def tokenise(shard):
    if shard == 3:
        os.kill(os.getpid(), signal.SIGKILL)


def pool_worker_killed():
    with FORK.Pool(2, gpu.die_with_parent) as pool:
        pool.map(tokenise, range(8), 1)


def child_died():
    results = FORK.Queue()
    FORK.Process(target=os._exit, args=(7,)).start()
    results.get()


def join_before_get():
    results = FORK.Queue()
    child = FORK.Process(target=results.put, args=(bytes(gpu.MIB),))
    child.start()
    child.join()


def unread_output():
    subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE).wait()


def crossed_pipes():
    start(tick, "progress")
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdin.write(bytes(gpu.MIB))


def tick():
    while not threading.Event().wait(10):
        pass


def forked_worker_waits():
    def work():
        batches.put("first")
        concurrent.futures.Future().result()

    batches = FORK.Queue()
    FORK.Process(target=lambda: (gpu.die_with_parent(), work())).start()
    start(tick, "progress")
    batches.get()
    batches.get()


def request_unanswered():
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            queue.Queue().get()

    address = f"\0python_wait.{os.getpid()}"
    server, client = socketserver.ThreadingUnixStreamServer(address, Handler), socket.socket(socket.AF_UNIX)
    client.connect(address)
    server.serve_forever()


def cannot_exit():
    start(threading.Event().wait, "uploader", daemon=False)


def raised_and_lingers():
    cannot_exit()
    raise ValueError("a bad sample")


def at_breakpoint():
    keyboard, _typist = os.pipe()
    os.dup2(keyboard, 0)
    sys.stdout = sys.stderr
    breakpoint()  # noqa: T100 - it is the scenario
    print("continued")


def endless_regex():
    re.search(r"^(a+)+$", "a" * 80 + "!")


def native_loop():
    all(itertools.repeat(True))


def loop_through_an_extension():
    while True: zlib.decompress(zlib.compress(bytes(range(256))))


def yield_loop():
    flags = bytearray(8)
    while not any(flags[index] for index in range(8)):
        os.sched_yield()


def main():
    hang = globals()[sys.argv[1]]
    gpu.start()
    gpu.allocate(gpu.GIB)
    gpu.launch(gpu.kernel("train_step"), gpu.work(1))
    gpu.call("cuCtxSynchronize")
    gpu.ready_to_hang()
    hang()


main()
