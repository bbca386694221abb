import torch

x = torch.tensor([0.0, 1.0], requires_grad=True)
y = (x * x).sqrt().sum()
print(torch.autograd.grad(y, x))
