import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--iters", type=int, default=50)
args = parser.parse_args()
torch.manual_seed(0)


def sample(n):
    kind = torch.randint(0, 3, (n,))
    box = torch.rand(n, 4) * 16
    feats = torch.cat([box + torch.randn(n, 4) * 0.3, torch.eye(3)[kind] * 4], 1)
    return feats, box, kind


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(7, 32), nn.ELU(), nn.Linear(32, 32))
        self.loc = nn.Linear(32, 4)
        self.conf = nn.Linear(32, 3)

    def forward(self, x):
        x = self.trunk(x)
        return self.loc(x), self.conf(x)


head = Head()
optimizer = torch.optim.SGD(head.parameters(), lr=args.lr, momentum=0.9)
for it in range(args.iters):
    feats, box, kind = sample(32)
    loc, conf = head(feats)
    loss = nn.functional.mse_loss(loc, box) + nn.functional.cross_entropy(conf, kind)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if it % 7 == 0:
        print("iter %d loss %.4f" % (it, loss.item()))
