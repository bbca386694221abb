import torch
import torch.nn.functional as F
from torch import nn


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -ctx.strength * grad, None


torch.manual_seed(9)
site = torch.arange(128) % 2
x = torch.randn(128, 8)
y = (x[:, 0] + x[:, 1] > 0).long()
x[:, 5] += 1.5 * site
trunk = nn.Sequential(nn.Linear(8, 16), nn.Tanh())
task, critic = nn.Linear(16, 2), nn.Linear(16, 2)
opt = torch.optim.Adam(nn.ModuleList([trunk, task, critic]).parameters(), lr=0.02)

for step in range(31):
    h = trunk(x)
    task_loss = F.cross_entropy(task(h[site == 0]), y[site == 0])
    site_loss = F.cross_entropy(critic(Reverse.apply(h, 0.3)), site)
    opt.zero_grad()
    (task_loss + site_loss).backward()
    opt.step()
    if step % 10 == 0:
        print(step, task_loss.item(), site_loss.item())
