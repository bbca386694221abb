import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 4)]
        self.out = nn.Linear(4, 1)

    def forward(self, x):
        return self.out(self.layers[0](x))


model = Net()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x, y = torch.randn(8, 4), torch.randn(8, 1)
for i in range(6):
    opt.zero_grad()
    F.mse_loss(model(x), y).backward()
    opt.step()
for layer in model.layers:
    layer.weight.data.clamp_(-0.3, 0.3)
    layer.bias.data.clamp_(-0.3, 0.3)
