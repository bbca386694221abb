import torch
import torch.nn.functional as F
from torch import nn


class SalienceCriterion(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.confidence = nn.Sequential(nn.Linear(dim, dim // 2), nn.ReLU(), nn.Linear(dim // 2, 1))

    def forward(self, scores, tokens, target):
        conf = self.confidence(tokens).sigmoid().squeeze(-1)
        weight = conf + 0.5
        error = F.binary_cross_entropy_with_logits(scores, target, reduction="none")
        return (weight * error - 0.4 * weight.log()).mean()


torch.manual_seed(25)
DIM = 12
scorer = nn.Sequential(nn.Linear(DIM, 24), nn.GELU(), nn.Linear(24, 1))
criterion = SalienceCriterion(DIM)
optimizer = torch.optim.AdamW(
    [{"params": scorer.parameters()}, {"params": criterion.parameters()}], lr=0.02
)

for step in range(40):
    tokens = torch.randn(8, 16, DIM)
    blur = (tokens[..., 1] > 0.5) * torch.randn(8, 16) * 2
    target = (tokens[..., 0] + blur > 0).float()
    loss = criterion(scorer(tokens).squeeze(-1), tokens, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 13 == 0:
        print(f"step {step} loss {loss.item():.4f}")
