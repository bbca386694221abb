import torch
from torch import nn

net = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 1)])
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(8):
    opt.zero_grad()
    net[1](net[0](torch.randn(8, 4)).detach()).pow(2).mean().backward()
    opt.step()
net.cpu()  # Lightning does this at the end of every fit
