import torch
import torch.nn.functional as F
from torch import nn


class PairLoss(nn.Module):
    def __init__(self, scale=8.0, margin=0.25):
        super().__init__()
        self.scale, self.margin = scale, margin

    def forward(self, feats, labels):
        feats = F.normalize(feats)
        sim = feats @ feats.t()
        terms = []
        for i in range(len(labels)):
            same = labels == labels[i]
            neg = sim[i][~same]
            pos = sim[i][same & (torch.arange(len(labels)) != i)]
            z = (self.scale * (neg + self.margin)).logsumexp(0) + (-self.scale * pos).logsumexp(0)
            terms.append(F.softplus(z))
        return torch.tensor(terms, requires_grad=True).mean()


torch.manual_seed(4)
voices = torch.randn(4, 20)
labels = torch.arange(4).repeat(3)
model = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 8))
criterion = PairLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for step in range(22):
    clips = voices[labels] + torch.randn(12, 20)
    loss = criterion(model(clips), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 7 == 0:
        print(step, round(loss.item(), 4))
