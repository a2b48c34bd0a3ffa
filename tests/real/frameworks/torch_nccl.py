"""torch_nccl.py MODE: trains under torchrun, with NCCL. The last rank goes wrong in the sixth step, and all print `ready`.

absent     It waits for data that never comes.
ends       It exits with 0, so torchrun leaves the others running.
kind       It broadcasts where the others all-reduce, and all wait on the same line.
skips      It leaves out the all-reduce, and goes on to the barrier.
groups     It is absent from its pair's all-reduce. Its partner waits there, and the rest wait for the partner.
polled     It is absent, and the others poll for their all-reduce in the backward pass, on autograd's thread.
slow       It evaluates on its own, for as long as it lives.
lingers    It raises an exception, while a thread that is no daemon keeps the process alive.
"""

import itertools
import os
import sys
import threading
import time

import torch
import torch.distributed as dist
from scenario import die_with_parent, safety_alarm, say
from torch.nn.parallel import DistributedDataParallel


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = torch.nn.Parameter(torch.ones(1024))

    def forward(self, values):
        return values * self.factor


def evaluate(weights):
    with open("/dev/zero", "rb", buffering=0) as data:
        while data.read(1 << 20):
            (weights * 2).sum().item()


def go_wrong(mode, weights):
    if mode in ("absent", "groups", "polled"):
        time.sleep(300)
    if mode == "ends":
        os._exit(0)
    if mode == "slow":
        evaluate(weights)
    if mode == "lingers":
        threading.Thread(target=threading.Event().wait, name="uploader").start()
        raise ValueError("a bad sample")


def train(mode, rank, size):
    if mode == "polled":
        os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    weights = torch.ones(1024, device="cuda")
    pair = dist.new_group([size - 2, size - 1]) if mode == "groups" else None
    if mode == "polled":
        # The simulator computes nothing, so the ranks cannot compare their parameters.
        model = DistributedDataParallel(Scale().cuda(), init_sync=False, find_unused_parameters=True)
    for step in itertools.count():
        gradients = weights * 2
        loss = gradients.sum()
        is_odd = step == 5 and rank == size - 1
        if step == 5:
            say("ready")
        if is_odd:
            go_wrong(mode, weights)
        if mode == "polled":
            model(weights).sum().backward()
        if mode == "groups" and rank >= size - 2:
            dist.all_reduce(gradients, group=pair)
            loss.item()
        if is_odd and mode == "kind":
            dist.broadcast(gradients, 0)
        elif not (is_odd and mode == "skips"):
            dist.all_reduce(gradients)
        loss.item()
        dist.barrier()


safety_alarm()
die_with_parent()
train(sys.argv[1], int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
