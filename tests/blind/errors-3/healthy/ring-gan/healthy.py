import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(2)
G = nn.Sequential(nn.Linear(3, 16), nn.ReLU(inplace=True), nn.Linear(16, 2))
D = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2, inplace=True), nn.Linear(16, 1))
opt_g = torch.optim.Adam(G.parameters(), 5e-3, betas=(0.5, 0.99))
opt_d = torch.optim.Adam(D.parameters(), 1e-2, betas=(0.5, 0.99))


def ring(n):
    t = 6.283 * torch.rand(n)
    return torch.stack([t.cos(), t.sin()], 1) * 0.5 + 1.5


for it in range(46):
    real = ring(64)
    fake = G(torch.randn(64, 3))

    opt_d.zero_grad()
    F.softplus(-D(real)).mean().backward()
    F.softplus(D(fake.detach())).mean().backward()
    opt_d.step()

    D.requires_grad_(False)
    opt_g.zero_grad()
    F.softplus(-D(fake)).mean().backward()
    opt_g.step()
    D.requires_grad_(True)

    if it % 15 == 0:
        print(it, (fake.mean(0) - real.mean(0)).norm().item())
