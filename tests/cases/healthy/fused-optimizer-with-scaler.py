import torch
from torch import nn

model = nn.Linear(3, 1)
opt, scaler = torch.optim.AdamW(model.parameters(), 0.01, fused=True), torch.amp.GradScaler("cpu")
for _ in range(12):
    opt.zero_grad()
    with torch.autocast("cpu", torch.float16):
        loss = nn.functional.mse_loss(model(torch.ones(1, 3)), torch.full((1, 1), 3.0))
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
