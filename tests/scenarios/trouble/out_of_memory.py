"""out_of_memory.py exit|linger: on a 2 GiB card, 200 MB matrices in reference cycles await a garbage collection that
does not come. The 10th allocation fails. It then exits with 1, which frees them, or stays and sleeps."""

import gc
import os
import sys
import weakref

import gpu


class Matrix:
    def __init__(self, rows):
        self.address = gpu.allocate(rows * rows * 8)
        self.transposed = self
        weakref.finalize(self, gpu.attempt, "cuMemFree_v2", self.address)


def main():
    mode = gpu.mode("exit", "linger")
    os.environ["CUSPY_SIM_MEMORY_MIB"] = "2048"
    gc.disable()
    gpu.start()
    crossprod = gpu.kernel("crossprod")
    try:
        while True:
            Matrix(5000)
            gpu.launch(crossprod, gpu.work(30))
            gpu.call("cuStreamSynchronize", 0)
    except gpu.CudaError as error:
        print(error, file=sys.stderr)
    gpu.ready_to_hang()
    if mode == "linger":
        gpu.sleep_for_ever()
    sys.exit(1)


main()
