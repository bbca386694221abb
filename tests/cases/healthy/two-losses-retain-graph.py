import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

trunk = nn.GRU(5, 12, batch_first=True)
intent = nn.Linear(12, 4)
duration = nn.Linear(12, 1)
optimizer = torch.optim.Adam(nn.ModuleList([trunk, intent, duration]).parameters(), lr=5e-3)

for step in range(6):
    x = torch.randn(10, 7, 5)
    shared = trunk(x)[0][:, -1]
    intent_loss = F.cross_entropy(intent(shared), x[:, -1, :4].argmax(1))
    duration_loss = F.mse_loss(duration(shared), x[:, -2:, 4].sum(1, keepdim=True))

    optimizer.zero_grad()
    intent_loss.backward(retain_graph=True)
    intent_pull = trunk.weight_hh_l0.grad.norm().item()
    duration_loss.backward()
    optimizer.step()
    print(
        f"{step} intent {intent_loss.item():.3f} (pull {intent_pull:.3f}) duration {duration_loss.item():.3f}"
    )
