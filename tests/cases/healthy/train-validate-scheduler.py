import torch
import torch.nn as nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 16, batch_first=True)
        self.drop = nn.Dropout(0.2)
        self.fc = nn.Linear(16, 3)

    def forward(self, x):
        return self.fc(self.drop(self.gru(x)[0][:, -1]))


def train_epoch(model, loader, criterion, optimizer):
    model.train()
    total, correct = 0.0, 0
    for x, y in loader:
        optimizer.zero_grad()
        logits = model(x)
        loss = criterion(logits, y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=0.5)
        optimizer.step()
        total += loss.item() * len(y)
        correct += (logits.argmax(1) == y).sum().item()
    return total / len(loader.dataset), correct / len(loader.dataset)


@torch.no_grad()
def validate(model, loader, criterion):
    model.eval()
    total, correct = 0.0, 0
    for x, y in loader:
        logits = model(x)
        total += criterion(logits, y) * len(y)
        correct += (logits.argmax(1) == y).sum().item()
    return total.item() / len(loader.dataset), correct / len(loader.dataset)


def main():
    torch.manual_seed(0)
    x = torch.randn(64, 8, 4)
    train_set, val_set = random_split(TensorDataset(x, x[:, -1, :3].argmax(1)), [48, 16])
    model, criterion = Net(), nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
    for epoch in range(4):
        loss, acc = train_epoch(
            model, DataLoader(train_set, batch_size=12, shuffle=True), criterion, optimizer
        )
        val_loss, val_acc = validate(model, DataLoader(val_set, batch_size=8), criterion)
        scheduler.step()
        print(f"epoch {epoch} train {loss:.3f}/{acc:.2f} val {val_loss:.3f}/{val_acc:.2f}")


if __name__ == "__main__":
    main()
