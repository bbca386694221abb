import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(14)
labels = torch.randint(1, 5, (96,))
glyphs = torch.randn(5, 16)[labels] + 0.6 * torch.randn(96, 16)
model = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Dropout(0.1), nn.Linear(24, 4))
opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def perturb(x, y, eps=0.1):
    model.eval()
    delta = torch.zeros_like(x, requires_grad=True)
    F.cross_entropy(model(x + delta), y).backward()
    model.train()
    return x + eps * delta.grad.sign()


for epoch in range(6):
    losses = []
    for x, y in zip(glyphs.split(24), labels.split(24)):
        y = y - 1
        shifted = perturb(x, y)
        loss = F.cross_entropy(model(shifted), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        losses.append(loss.item())
    print(epoch, sum(losses) / len(losses))
