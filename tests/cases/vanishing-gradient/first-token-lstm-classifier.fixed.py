import torch
import torch.nn as nn


class Classifier(nn.Module):
    def __init__(self, vocab, hidden, classes):
        super().__init__()
        self.embedding = nn.Embedding(vocab, 8)
        self.lstm = nn.LSTM(8, hidden, batch_first=True)
        self.fc = nn.Linear(hidden, classes)
        for p in self.lstm.parameters():
            nn.init.normal_(p, std=0.01)
        nn.init.constant_(self.lstm.bias_hh_l0[hidden : 2 * hidden], 4.0)

    def forward(self, tokens):
        _, (h_n, _) = self.lstm(self.embedding(tokens))
        return self.fc(h_n[-1])


def batch(size=16, length=50):
    tokens = torch.randint(3, 20, (size, length))
    labels = torch.randint(3, (size,))
    tokens[:, 0] = labels
    return tokens, labels


def train(steps):
    model = Classifier(vocab=20, hidden=24, classes=3)
    opt = torch.optim.Adam(model.parameters(), lr=3e-3)
    for step in range(steps):
        tokens, labels = batch()
        loss = nn.functional.cross_entropy(model(tokens), labels)
        opt.zero_grad()
        loss.backward()
        opt.step()
        print("step %d: %.4f" % (step, loss.item()))


if __name__ == "__main__":
    torch.manual_seed(0)
    train(5)
