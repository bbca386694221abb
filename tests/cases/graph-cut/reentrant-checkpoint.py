import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

emb = nn.Embedding(10, 4).requires_grad_(False)
block, head = nn.Linear(4, 4), nn.Linear(4, 1)
opt = torch.optim.SGD([*block.parameters(), *head.parameters()], lr=0.1)
for _ in range(8):
    h = emb(torch.randint(10, (8,)))
    opt.zero_grad()
    h = checkpoint(block, h, use_reentrant=True)
    head(h).pow(2).mean().backward()
    opt.step()
