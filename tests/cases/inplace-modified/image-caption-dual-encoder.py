import torch
from torch import nn
from torch.nn import functional as F


class DualEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.towers = nn.ModuleDict(
            {
                "image": nn.Sequential(
                    nn.Flatten(), nn.Linear(48, 16), nn.GELU(), nn.Linear(16, 8)
                ),
                "text": nn.Sequential(nn.EmbeddingBag(40, 16), nn.Linear(16, 8)),
            }
        )
        self.log_scale = nn.Parameter(torch.tensor(2.0))

    def encode(self, kind, batch):
        feats = self.towers[kind](batch)
        feats /= feats.norm(dim=-1, keepdim=True)
        return feats

    def forward(self, images, captions):
        similarity = self.encode("image", images) @ self.encode("text", captions).T
        return similarity * self.log_scale.exp()


def finetune(model, steps):
    opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step in range(steps):
        images, captions = torch.rand(6, 3, 4, 4), torch.randint(40, (6, 5))
        logits = model(images, captions)
        pairs = torch.arange(len(images))
        loss = (F.cross_entropy(logits, pairs) + F.cross_entropy(logits.T, pairs)) / 2
        loss.backward()
        opt.step()
        opt.zero_grad()
        print(step, loss.item())


torch.manual_seed(0)
finetune(DualEncoder(), steps=4)
