import torch

net = torch.nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(4):
    for micro in range(128):
        (net(torch.randn(2, 4)).pow(2).mean() / 128).backward()
    opt.step()
    print("optimizer step", step)
