import torch
import torch.nn as nn
import torch.nn.functional as F


class Decoder(nn.Module):
    def __init__(self, length, width, out):
        super().__init__()
        self.positions = nn.Parameter(0.02 * torch.randn(1, length, width))
        self.body = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, out)
        )

    def forward(self, tokens):
        tokens += self.positions
        return self.body(tokens)


class Quantiser(nn.Module):
    def __init__(self, codes, width):
        super().__init__()
        self.book = nn.Embedding(codes, width)

    def forward(self, z):
        nearest = (z[..., None, :] - self.book.weight).pow(2).sum(-1).argmin(-1)
        q = self.book(nearest)
        commit = F.mse_loss(q, z.detach()) + 0.25 * F.mse_loss(z, q.detach())
        return z + (q - z).detach(), commit


class Tokenizer(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.encoder = nn.Linear(12, 8)
        self.quantiser = Quantiser(16, 8)
        self.decoders = nn.ModuleDict({name: Decoder(9, 8, out) for name, out in heads.items()})

    def forward(self, patches):
        q, commit = self.quantiser(self.encoder(patches))
        return {name: decoder(q) for name, decoder in self.decoders.items()}, commit


torch.manual_seed(0)
patches = torch.randn(6, 9, 12)
targets = {"colour": patches, "depth": patches[..., :4].abs()}
model = Tokenizer({"colour": 12, "depth": 4})
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(6):
    outputs, loss = model(patches)
    for name, output in outputs.items():
        loss = loss + F.mse_loss(output, targets[name])
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(step, loss.item())
