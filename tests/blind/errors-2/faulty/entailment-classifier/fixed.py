from types import SimpleNamespace

import torch
from torch import nn

torch.manual_seed(22)
config = SimpleNamespace(vocab=20, dim=10, fix_emb=True, penalty=0.1)


class Entailment(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.encode = nn.Linear(config.dim, 16)
        self.out = nn.Sequential(nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(self, first, second):
        a = self.encode(first).tanh().mean(1)
        b = self.encode(second).tanh().mean(1)
        return self.out(torch.cat([a * b, (a - b).abs()], 1))


table = torch.randn(config.vocab, config.dim)
model = Entailment(config)
opt = torch.optim.Adam(model.parameters(), lr=0.02)

for step in range(31):
    label = torch.randint(0, 2, (32,))
    premise = torch.randint(0, config.vocab, (32, 4))
    other = torch.randint(0, config.vocab, (32, 4))
    hypothesis = torch.where(label[:, None] == 1, premise.flip(1), other)
    p, h = table[premise].requires_grad_(), table[hypothesis].requires_grad_()
    task = nn.functional.cross_entropy(model(p, h), label)
    saliency = torch.autograd.grad(task, [p, h], create_graph=True)
    loss = task + config.penalty * sum(s.pow(2).sum() for s in saliency)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 6 == 0:
        print(step, f"{loss.item():.4f}")
