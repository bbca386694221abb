import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.spare = nn.Linear(4, 1), nn.Linear(4, 1)

    def forward(self, x):
        return self.main(x)


model = Net().double()
opt = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(6):
    opt.zero_grad()
    model(torch.randn(2, 4).double()).square().mean().backward()
    opt.step()
