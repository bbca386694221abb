import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
VOCAB, WIDTH, BPTT = 40, 64, 40


class WordModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 16)
        self.rnn = nn.RNN(16, WIDTH, nonlinearity="relu")
        self.decode = nn.Linear(WIDTH, VOCAB)
        for weight in self.rnn.parameters():
            nn.init.uniform_(weight, -(WIDTH**-0.5), WIDTH**-0.5)

    def forward(self, tokens):
        states, _ = self.rnn(self.embed(tokens))
        return self.decode(states)


model = WordModel()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

for step in range(4):
    text = torch.randint(VOCAB, (BPTT + 1, 8))
    logits = model(text[:-1])
    loss = F.cross_entropy(logits.flatten(0, 1), text[1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4g}")
