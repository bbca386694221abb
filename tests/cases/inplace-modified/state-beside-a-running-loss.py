import torch
import torch.nn as nn

torch.manual_seed(0)
cell, head = nn.GRUCell(1, 4), nn.Linear(4, 1)
opt = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=0.01)
h = torch.zeros(2, 4)  # carried across chunks
for chunk in range(6):
    x = torch.randn(5, 2, 1)
    loss = 0
    for t in range(5):
        h, loss = cell(x[t], h), loss + head(h).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
