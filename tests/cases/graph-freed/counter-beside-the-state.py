import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class LM(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(1, 4)
        self.out = nn.Linear(4, 1)
        self.hidden = torch.zeros(1, 2, 4)  # carried over the whole stream
        self.activity = torch.zeros(())

    def forward(self, x):
        o, self.hidden = self.rnn(x, self.hidden)
        self.activity = self.activity + o.detach().abs().mean()
        return self.out(o)

    def pop_activity(self):
        value = self.activity.item()
        self.activity = torch.zeros(())
        return value


model = LM()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
series = torch.randn(31, 2, 1)
for start in range(0, 30, 5):  # truncated BPTT over one stream
    loss = F.mse_loss(model(series[start : start + 5]), series[start + 1 : start + 6])
    opt.zero_grad()
    loss.backward()
    opt.step()
    model.pop_activity()
