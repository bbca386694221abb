import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Dec(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(2, 4)
        self.out = nn.Linear(4, 1)

    def forward(self, x, prev, h):
        h = self.cell(torch.cat([x, prev], 1), h)
        return self.out(h), h


model = Dec()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
series = torch.randn(31, 2, 1)
hidden = torch.zeros(2, 4)  # truncated BPTT over one long series
for start in range(0, 30, 5):
    prev = series[start]  # each window starts from the true value
    outs = []
    for t in range(start, start + 5):
        prev, hidden = model(series[t], prev, hidden)
        outs.append(prev)
    loss = F.mse_loss(torch.stack(outs), series[start + 1 : start + 6])
    opt.zero_grad()
    loss.backward()
    opt.step()
