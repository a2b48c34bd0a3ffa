"""torch_dataloader_hang.py [pinned] [queueing]: one of two DataLoader workers never leaves `__getitem__`, and training
waits for its batch.

That worker prints `worker PID`. The main process prints `ready` once it has trained on the last batch before.

pinned     Batches pass through the thread that pins their memory.
queueing   The other worker works all the while, and the first waits on an event that the other could set.
"""

import os
import sys
import threading

import torch
from model import BATCH, FEATURES, Trainer
from scenario import safety_alarm, say
from torch.utils.data import DataLoader, Dataset

GOOD_BATCHES = 5


class Samples(Dataset):
    def __init__(self):
        self.downloaded = torch.multiprocessing.Event() if "queueing" in sys.argv else threading.Event()
        self.stuck, self.busy = torch.multiprocessing.Event(), torch.multiprocessing.Event()

    def __len__(self):
        return 100 * BATCH

    def __getitem__(self, index):
        if index == GOOD_BATCHES * BATCH:
            say("worker", os.getpid())
            self.stuck.set()
            self.downloaded.wait()
        while index == (GOOD_BATCHES + 1) * BATCH and "queueing" in sys.argv:
            self.busy.set()
            sum(b"\1" * (64 << 20))  # Fresh memory each time, as a decoded sample would take
        return torch.randn(FEATURES)


def train():
    trainer, samples = Trainer(), Samples()
    loader = DataLoader(
        samples,
        BATCH,
        num_workers=2,
        pin_memory="pinned" in sys.argv,
        worker_init_fn=lambda _: safety_alarm(),
        multiprocessing_context="fork",
    )
    for count, batch in enumerate(loader, 1):
        trainer.step(batch).item()
        if count == GOOD_BATCHES:
            samples.stuck.wait()
            if "queueing" in sys.argv:
                samples.busy.wait()
            say("ready")


safety_alarm()
train()
