import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Stream(nn.Module):
    """Stateful forecaster: the hidden state is carried from window to window (truncated BPTT)."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(1, 4, batch_first=True)
        self.out = nn.Linear(4, 1)
        self.h = None

    def reset_state(self):
        """For the serving code, when a new stream starts."""
        self.h = None

    def forward(self, x):
        o, self.h = self.rnn(x, self.h)
        return self.out(o)


model = Stream()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
series = torch.sin(torch.arange(61) / 5).view(1, -1, 1)
for start in range(0, 60, 10):  # consecutive windows of one series
    loss = F.mse_loss(model(series[:, start : start + 10]), series[:, start + 1 : start + 11])
    opt.zero_grad()
    loss.backward()
    opt.step()
