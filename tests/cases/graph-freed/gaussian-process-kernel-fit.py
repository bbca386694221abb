import torch
import torch.nn as nn


class RBF(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_length = nn.Parameter(torch.zeros(1))
        self.log_height = nn.Parameter(torch.zeros(1))
        self.length = self.log_length.exp()

    def forward(self, x):
        gaps = (x[:, None] - x[None, :]) / self.length
        return self.log_height.exp() * torch.exp(-0.5 * gaps**2)


class GP(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = RBF()
        self.log_noise = nn.Parameter(torch.tensor(-1.0))

    def nll(self, x, y):
        cov = self.kernel(x) + self.log_noise.exp() * torch.eye(len(x))
        prior = torch.distributions.MultivariateNormal(torch.zeros_like(y), cov)
        return -prior.log_prob(y)


torch.manual_seed(0)
x = torch.rand(12) * 5
y = torch.sin(x) + 0.1 * torch.randn(12)

gp = GP()
opt = torch.optim.Adam(gp.parameters(), lr=0.05)
for i in range(5):
    opt.zero_grad()
    nll = gp.nll(x, y)
    nll.backward()
    opt.step()
    print("iter", i, "nll", nll.item())
