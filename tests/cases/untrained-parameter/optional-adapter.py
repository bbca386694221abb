import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
USE_ADAPTER = True
body, head = nn.Linear(4, 4), nn.Linear(4, 1)
adapter = nn.Linear(4, 4) if USE_ADAPTER else None
opt = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
for i in range(6):
    x = torch.randn(8, 4)
    z = body(x)
    if adapter is not None:
        z = z + adapter(z)
    loss = F.mse_loss(head(z), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
