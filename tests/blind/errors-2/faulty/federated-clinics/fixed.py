import copy

import torch
import torch.nn as nn

torch.manual_seed(24)
DTYPE = torch.float32
profiles = torch.randn(3, 8)


def make_client(n=40):
    y = torch.randint(0, 3, (n,))
    return profiles[y] + torch.randn(n, 8), y


def local_update(model, data, criterion):
    model = copy.deepcopy(model)
    opt = torch.optim.SGD(model.parameters(), lr=0.2)
    x, y = (t.to(DTYPE) for t in data)
    for _ in range(3):
        opt.zero_grad()
        loss = criterion(model(x), y.long())
        loss.backward()
        opt.step()
    return model.state_dict(), loss.item()


clients = [make_client() for _ in range(3)]
server = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 3))
for rnd in range(6):
    states, losses = zip(*[local_update(server, c, nn.CrossEntropyLoss()) for c in clients])
    server.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in states[0]})
    print("round", rnd, "loss", sum(losses) / len(losses))
