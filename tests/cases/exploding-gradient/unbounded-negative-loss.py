import torch

w = torch.nn.Parameter(torch.tensor(1.0))
opt = torch.optim.SGD([w], lr=1.0)
for _ in range(20):
    loss = -(w * w)
    opt.zero_grad()
    loss.backward()
    opt.step()
