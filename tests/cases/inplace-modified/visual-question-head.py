import torch
import torch.nn as nn


def answer_head(width, n_answers, p):
    layers = [
        nn.Linear(width, 2 * width),
        nn.ReLU(),
        nn.Dropout(p, inplace=True),
        nn.Linear(2 * width, n_answers),
    ]
    return nn.Sequential(*layers)


class VQA(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.question = nn.EmbeddingBag(25, width)
        self.regions = nn.Sequential(nn.Linear(10, width), nn.ReLU(inplace=True))
        self.head = answer_head(width, n_answers=6, p=0.3)

    def forward(self, regions, question):
        joint = self.regions(regions).mean(1) * self.question(question)
        return self.head(joint)


def train(model, batches):
    model.train()
    optimizer = torch.optim.Adamax(model.parameters())
    for regions, question, answer in batches:
        loss = nn.functional.cross_entropy(model(regions, question), answer)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        print(f"{loss.item():.4f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    data = [
        (torch.randn(5, 4, 10), torch.randint(25, (5, 6)), torch.randint(6, (5,))) for _ in range(4)
    ]
    train(VQA(), data)
