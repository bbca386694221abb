import copy

import torch
import torch.nn as nn

torch.manual_seed(8)
CELLS = 6

online = nn.Sequential(nn.Linear(CELLS, 24), nn.ReLU(), nn.Linear(24, 2))
target = copy.deepcopy(online)
opt = torch.optim.Adam(online.parameters(), lr=0.01)
eye = torch.eye(CELLS)


def transitions(n=48):
    s = torch.randint(0, CELLS - 1, (n,))
    a = torch.randint(0, 2, (n,))
    nxt = (s + 2 * a - 1).clamp(0, CELLS - 1)
    return s, a, nxt, (nxt == CELLS - 1).float()


for step in range(61):
    s, a, nxt, done = transitions()
    goal = done + 0.8 * (1 - done) * target(eye[nxt]).max(1).values.detach()
    q = online(eye[s]).gather(1, a[:, None]).squeeze(1)
    loss = nn.functional.smooth_l1_loss(q, goal)
    opt.zero_grad()
    loss.backward()
    opt.step()
    for slow, quick in zip(target.parameters(), online.parameters()):
        slow.data.lerp_(quick.data, 0.2)
    if step % 15 == 0:
        print(step, f"td {loss.item():.5f}")
