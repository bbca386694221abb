import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class LIF(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 2)
        self.mem = torch.zeros(4, 2)

    def reset(self):
        self.mem = torch.zeros(4, 2)

    def forward(self, x):
        self.mem = torch.tanh(0.9 * self.mem + self.fc(x))
        return self.mem


net = LIF()
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for sample in range(3):
    seq, y = torch.randn(5, 4, 3), torch.randn(4, 2)
    opt.zero_grad()
    for t in range(5):
        loss = F.mse_loss(net(seq[t]), y)
        loss.backward()
    opt.step()
