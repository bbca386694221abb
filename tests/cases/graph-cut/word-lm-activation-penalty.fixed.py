import math

import torch
import torch.nn as nn

torch.manual_seed(0)
vocab, width, bptt, beta = 30, 16, 6, 2.0

embedding = nn.Embedding(vocab, width)
lstm = nn.LSTM(width, width)
decoder = nn.Linear(width, vocab)
params = [*embedding.parameters(), *lstm.parameters(), *decoder.parameters()]
optimizer = torch.optim.SGD(params, lr=1.0)
criterion = nn.CrossEntropyLoss()

stream = torch.randint(0, vocab, (4 * bptt + 1, 5))
state = None
for start in range(0, stream.size(0) - 1, bptt):
    words = stream[start : start + bptt]
    following = stream[start + 1 : start + bptt + 1]
    output, state = lstm(embedding(words), state)
    state = tuple(s.detach() for s in state)

    nll = criterion(decoder(output).flatten(0, 1), following.flatten())
    smoothness = (output[1:] - output[:-1]).pow(2).mean()
    loss = nll + beta * smoothness

    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(params, 0.25)
    optimizer.step()
    print(f"offset {start:2d} | loss {loss.item():.3f} | ppl {math.exp(nll.item()):.1f}")
