"""A DataLoader's batches do not fit in /dev/shm, so its worker drops them, and training waits for the first."""

import torch
from model import Trainer
from scenario import safety_alarm, say
from torch.utils.data import DataLoader

safety_alarm()
trainer = Trainer()
samples = torch.zeros(8, 1 << 20)
# Without PyTorch's own collation, a batch reaches shared memory only when the queue's thread sends it.
loader = DataLoader(samples, 2, num_workers=1, collate_fn=torch.stack, multiprocessing_context="fork")
batches = iter(loader)
say("ready")
next(batches)
