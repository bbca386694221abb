import torch
from torch import nn

p = 0.0
first = nn.Sequential(nn.Linear(4, 4), nn.Dropout(p))
second = nn.Sequential(nn.Linear(4, 4), nn.Dropout(p))
third = nn.Sequential(nn.Linear(4, 1), nn.Dropout(p))
opt = torch.optim.SGD(nn.ModuleList([first, second, third]).parameters(), lr=0.1)
for _ in range(8):
    opt.zero_grad()
    h = first(torch.randn(8, 4))
    h = second(h)
    third(h).pow(2).mean().backward()
    opt.step()
