import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
emb, rnn, dec = nn.Embedding(9, 4), nn.GRU(4, 4), nn.Linear(4, 9)
dec.weight = emb.weight
opt = torch.optim.SGD(list(emb.parameters()) + list(dec.parameters()), lr=0.1)
for i in range(6):
    x = torch.randint(9, (5, 2))
    loss = F.cross_entropy(dec(rnn(emb(x))[0]).flatten(0, 1), x.flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
