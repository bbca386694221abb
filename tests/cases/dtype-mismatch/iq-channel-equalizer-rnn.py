import torch
from torch import nn


class ComplexRNN(nn.Module):
    def __init__(self, antennas, hidden):
        super().__init__()
        self.hidden = hidden
        self.inp = nn.Linear(antennas, hidden)
        self.rec = nn.Linear(hidden, hidden, bias=False, dtype=torch.cfloat)
        self.out = nn.Linear(hidden, 1, dtype=torch.cfloat)

    def forward(self, received):
        h = torch.zeros(received.size(1), self.hidden, dtype=torch.cfloat)
        symbols = []
        for sample in received:
            z = self.inp(sample) + self.rec(h)
            h = z / (1 + z.abs())
            symbols.append(self.out(h))
        return torch.stack(symbols)


def make_burst(length=8, batch=4):
    sent = torch.polar(
        torch.ones(length, batch, 1), torch.randint(4, (length, batch, 1)) * torch.pi / 2
    )
    taps = torch.tensor([0.8 + 0.3j, -0.2 + 0.6j])
    return sent * taps + 0.05 * torch.randn(length, batch, 2, dtype=torch.cfloat), sent


def main():
    torch.manual_seed(0)
    equalizer = ComplexRNN(antennas=2, hidden=6)
    opt = torch.optim.Adam(equalizer.parameters(), lr=1e-2)
    for burst in range(4):
        received, sent = make_burst()
        loss = (equalizer(received) - sent).abs().square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        print(burst, loss.item())


if __name__ == "__main__":
    main()
