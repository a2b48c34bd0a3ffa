"""torch_after_backward.py: runs a backward pass, which leaves autograd's thread parked, and then waits for ever."""

import queue

import torch
from scenario import safety_alarm, say

safety_alarm()
weights = torch.ones(64, device="cuda", requires_grad=True)
(weights * weights).sum().backward()
torch.cuda.synchronize()
say("ready")
queue.Queue().get()
