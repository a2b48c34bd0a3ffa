"""python_wait.py MODE [FOLDER]: loads a model, and then waits in a way that looks like a hang and is none. Each mode is
a function below. It runs until it is killed."""

import concurrent.futures
import fcntl
import itertools
import multiprocessing
import os
import queue
import socket
import sys
import threading
import time

import gpu


def work_for_ever(_task=None):
    with open(os.devnull, "wb", buffering=0) as sink:
        sink.writelines(str(sorted(range(number % 5000), key=str)).encode() for number in itertools.count())


def busy_pool():
    with multiprocessing.get_context("fork").Pool(2, gpu.die_with_parent) as pool:
        pool.map(work_for_ever, [0])


def busy_future():
    concurrent.futures.ThreadPoolExecutor(2).submit(work_for_ever).result()


def listen(requests):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")
    listener.listen()
    while True:
        requests.put(listener.accept())


def fed_by_a_listener():
    requests = queue.Queue()
    gpu.thread(listen, requests)
    requests.get()


def serves_after_main():
    threading.Thread(target=listen, args=(queue.Queue(),), name="server").start()


def polls_a_held_lock():
    path = os.path.join(sys.argv[2], "blob.lock")
    is_held, tell = os.pipe()
    # The holder is another job, and no child of this one.
    if not os.fork():
        if not os.fork():
            fcntl.flock(os.open(path, os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
            os.write(tell, b".")
            with open(os.devnull, "wb", buffering=0) as blob:
                while os.path.exists(path):
                    blob.write(bytes(1 << 17))
                    time.sleep(0.05)
        os._exit(0)
    os.wait()
    os.read(is_held, 1)
    while True:
        with open(path, "rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                pass
        time.sleep(0.05)


def main():
    wait = globals()[sys.argv[1]]
    gpu.start()
    gpu.allocate(gpu.GIB)
    gpu.ready_to_hang()
    wait()


main()
