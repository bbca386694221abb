import torch
import torch.nn.functional as F
from torch import nn

N_CLASSES = 3
N_QUERIES = 10
torch.manual_seed(8)


def scene():
    counts = torch.randint(0, 4, (N_CLASSES,))
    labels = torch.arange(N_CLASSES).repeat_interleave(counts)
    return counts.float() + 0.05 * torch.randn(N_CLASSES), labels


class SetPredictor(nn.Module):
    def __init__(self, queries):
        super().__init__()
        self.queries = nn.Embedding(queries, 24)
        self.embed = nn.Linear(N_CLASSES, 24)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(24, N_CLASSES + 1))

    def forward(self, x):
        return self.head(self.embed(x)[:, None] + self.queries.weight)


def set_loss(logits, targets):
    wanted = torch.full(logits.shape[:2], N_CLASSES)
    slots = [torch.arange(logits.size(1))[: len(t)] for t in targets]
    rows = torch.cat([torch.full_like(s, i) for i, s in enumerate(slots)])
    wanted[rows, torch.cat(slots)] = torch.cat(targets)
    return F.cross_entropy(logits.transpose(1, 2), wanted)


model = SetPredictor(N_QUERIES)
opt = torch.optim.AdamW(model.parameters(), lr=0.02)
for step in range(40):
    feats, targets = zip(*[scene() for _ in range(4)])
    loss = set_loss(model(torch.stack(feats)), targets)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 13 == 0:
        print(step, loss.item())
