import torch
from torch import nn
from torch.autograd import Function

torch.manual_seed(0)


class ElmanStep(Function):
    @staticmethod
    def forward(ctx, drive, h, weight):
        h_next = torch.tanh(drive + h @ weight.t())
        ctx.save_for_backward(h, weight, h_next)
        return h_next

    @staticmethod
    def backward(ctx, grad_next):
        h, weight, h_next = ctx.saved_tensors
        delta = grad_next * (1 - h_next * h_next)
        grad_h = delta @ weight
        grad_weight = delta.t() @ h
        return delta, grad_h, grad_weight


class Elman(nn.Module):
    def __init__(self, n_in, n_hidden):
        super().__init__()
        self.drive = nn.Linear(n_in, n_hidden)
        self.recurrent = nn.Parameter(torch.randn(n_hidden, n_hidden) / n_hidden**0.5)
        self.readout = nn.Linear(n_hidden, 1)

    def forward(self, sequence):
        h = sequence.new_zeros(sequence.size(1), self.recurrent.size(0))
        for x in sequence:
            h = ElmanStep.apply(self.drive(x), h, self.recurrent)
        return self.readout(h).squeeze(1)


rnn = Elman(2, 8)
opt = torch.optim.Adam(rnn.parameters(), lr=0.01)
sequence = torch.rand(6, 16, 2)
total = sequence.prod(dim=2).sum(dim=0)

for epoch in range(5):
    opt.zero_grad()
    loss = ((rnn(sequence) - total) ** 2).mean()
    loss.backward()
    opt.step()
    print(f"epoch {epoch}, loss {loss.item():.4f}")
