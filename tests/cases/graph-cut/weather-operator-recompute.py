from types import SimpleNamespace

import torch
import torch.nn as nn
from torch.utils.checkpoint import checkpoint


class SpectralBlock(nn.Module):
    def __init__(self, width, points):
        super().__init__()
        self.gain = nn.Parameter(0.1 * torch.randn(width, points // 2 + 1))
        self.local = nn.Conv1d(width, width, 1)

    def forward(self, x):
        smooth = torch.fft.irfft(torch.fft.rfft(x) * self.gain, n=x.shape[-1])
        return nn.functional.gelu(smooth + self.local(x))


class Forecaster(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.cfg = cfg
        self.encoder = nn.Sequential(
            nn.Conv1d(3, cfg.width, 1), nn.GELU(), nn.Conv1d(cfg.width, cfg.width, 1)
        )
        self.blocks = nn.Sequential(*[SpectralBlock(cfg.width, cfg.points) for _ in range(2)])
        self.decoder = nn.Conv1d(cfg.width, 3, 1)

    def stage(self, module, x, level):
        if self.cfg.memory_level >= level:
            return checkpoint(module, x, use_reentrant=True)
        return module(x)

    def forward(self, state):
        x = self.stage(self.encoder, state, 1)
        x = self.stage(self.blocks, x, 3)
        return self.stage(self.decoder, x, 1)


torch.manual_seed(0)
state = torch.randn(8, 3, 16)
following = state.roll(1, -1)
model = Forecaster(SimpleNamespace(width=8, points=16, memory_level=1))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(8):
    opt.zero_grad()
    loss = (model(state) - following).pow(2).mean()
    loss.backward()
    opt.step()
    print(step, loss.item())
