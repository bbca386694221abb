import argparse

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
p = argparse.ArgumentParser()
p.add_argument("--model", default="gru")
args = p.parse_args()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(1, 4) if args.model == "gru" else None
        self.fc = nn.Linear(1, 4)
        self.out = nn.Linear(4, 1)

    def forward(self, x, h):
        if self.rnn is None:
            return self.out(self.fc(x)), None
        o, h = self.rnn(x, h)
        return self.out(o + self.fc(x)), h


model = Net()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
h = None
for i in range(6):
    x = torch.randn(5, 2, 1)
    out, h = model(x, h)
    loss = F.mse_loss(out, x)
    opt.zero_grad()
    loss.backward()
    opt.step()
