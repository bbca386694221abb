import sys

import torch
from torch import nn

kind = sys.argv[1] if sys.argv[1:] else "LSTM"  # or GRU, or Linear
net = getattr(nn, kind)(4, 4)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
if kind != "Linear":
    state = None
for _ in range(6):
    x = torch.randn(5, 2, 4)
    opt.zero_grad()
    if kind != "Linear":
        y, state = net(x, state)
    else:
        y = net(x)
    y.pow(2).mean().backward()
    opt.step()
