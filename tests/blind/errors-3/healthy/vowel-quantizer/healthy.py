import torch
import torch.nn.functional as F
from torch import nn


class Quantizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc = nn.Linear(12, 4)
        self.codes = nn.Parameter(torch.randn(16, 4) * 0.5)
        self.dec = nn.Linear(4, 12)

    def forward(self, x):
        z = torch.tanh(self.enc(x))
        with torch.no_grad():
            nearest = torch.cdist(z, self.codes).argmin(1)
        q = self.codes[nearest]
        aux = F.mse_loss(q, z.detach()) + 0.25 * F.mse_loss(z, q.detach())
        return self.dec(z + (q - z).detach()), aux


torch.manual_seed(0)
frames = torch.randn(5, 12)[torch.randint(5, (128,))] + 0.1 * torch.randn(128, 12)
model = Quantizer()
opt = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(46):
    recon, aux = model(frames)
    loss = F.mse_loss(recon, frames) + aux
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 15 == 0:
        print(step, loss.item())
