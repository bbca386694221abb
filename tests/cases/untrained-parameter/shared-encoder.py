import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
enc, head_a, head_b = nn.Linear(4, 4), nn.Linear(4, 1), nn.Linear(4, 1)
opt_a = torch.optim.Adam(list(enc.parameters()) + list(head_a.parameters()), lr=0.01)
opt_b = torch.optim.Adam(
    list(enc.parameters()), lr=0.001
)  # the encoder is shared; head_b forgotten
for i in range(6):
    x = torch.randn(8, 4)
    opt_a.zero_grad()
    F.mse_loss(head_a(enc(x)), x[:, :1]).backward()
    opt_a.step()
    opt_b.zero_grad()
    F.mse_loss(head_b(enc(x)), x[:, 1:2]).backward()
    opt_b.step()
