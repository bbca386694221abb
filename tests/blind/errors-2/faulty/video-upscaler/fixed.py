import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)
cfg = {"batch": 2, "lr": 0.02, "epochs": 4, "scale": 2}


class Upscaler(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.head = nn.Conv2d(3, 12, 3, padding=1)
        self.body = nn.Conv2d(12, 12, 3, padding=1)
        self.tail = nn.Conv2d(12, scale * scale, 3, padding=1)
        self.scale = scale

    def forward(self, frames):
        h = F.leaky_relu(self.head(frames), 0.2)
        h = h + F.leaky_relu(self.body(h), 0.2)
        return F.pixel_shuffle(self.tail(h), self.scale)


sharp = F.interpolate(torch.rand(20, 1, 4, 4) * 2, size=16, mode="bilinear")
clips = torch.cat([F.avg_pool2d(sharp.roll(s, 3), 2) for s in (-1, 0, 1)], 1)
net = Upscaler(cfg["scale"])
opt = torch.optim.SGD(net.parameters(), lr=cfg["lr"], momentum=0.9)

for epoch in range(cfg["epochs"]):
    for i in range(0, len(clips), cfg["batch"]):
        part = slice(i, i + cfg["batch"])
        loss = F.mse_loss(net(clips[part]), sharp[part])
        value = loss.item()
        if not math.isfinite(value):
            raise RuntimeError(f"stopping at epoch {epoch}: loss is {value}")
        opt.zero_grad()
        loss.backward()
        opt.step()
    print(epoch, round(value, 4))
