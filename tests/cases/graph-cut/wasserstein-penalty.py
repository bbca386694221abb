import torch
from torch import nn

gen, critic = nn.Linear(2, 4), nn.Sequential(nn.Linear(4, 8), nn.LeakyReLU(), nn.Linear(8, 1))
opt_g, opt_c = torch.optim.Adam(gen.parameters()), torch.optim.Adam(critic.parameters())
for _ in range(8):
    opt_c.zero_grad()
    x = torch.randn(8, 4, requires_grad=True)
    slope = torch.autograd.grad(critic(x).sum(), x, create_graph=False)[0]
    gap = (
        critic(gen(torch.randn(8, 2))).mean() - critic(torch.randn(8, 4)).mean()
    )  # the last bias cancels
    (gap + (slope.norm(dim=1) - 1).pow(2).mean()).backward()
    opt_c.step()
    opt_g.zero_grad()
    (-critic(gen(torch.randn(8, 2))).mean()).backward()
    opt_g.step()
