import torch
import torch.nn.functional as F
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb = nn.Embedding(20, 12, padding_idx=0)
        self.qk = nn.Linear(12, 24, bias=False)
        self.out = nn.Linear(12, 4)

    def forward(self, ids):
        h = self.emb(ids)
        q, k = self.qk(h).chunk(2, -1)
        scores = q @ k.transpose(1, 2)
        scores /= 12**0.5
        scores.masked_fill_(ids.eq(0)[:, None], float("-inf"))
        return self.out(h + scores.softmax(-1) @ h)


torch.manual_seed(5)
ids = torch.randint(1, 20, (64, 8))
ids[torch.arange(8) >= torch.randint(1, 9, (64, 1))] = 0
tags = torch.where(ids > 0, ids % 4, -1)
model = Tagger()
opt = torch.optim.Adam(model.parameters(), lr=0.03)
for epoch in range(25):
    loss = F.cross_entropy(model(ids).view(-1, 4), tags.view(-1), ignore_index=-1)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if epoch % 8 == 0:
        print(epoch, loss.item())
