import torch

torch.manual_seed(0)

truth = torch.rand(8, 8)
sampled = torch.rand(8, 8) < 0.6
measured = torch.fft.fft2(truth, norm="ortho") * sampled


def data_term(image):
    mismatch = torch.fft.fft2(image, norm="ortho") * sampled - measured
    return (mismatch**2).mean()


def roughness(image):
    return image.diff(dim=0).abs().mean() + image.diff(dim=1).abs().mean()


image = torch.nn.Parameter(0.1 * torch.rand(8, 8))
optimizer = torch.optim.Adam([image], lr=0.05)

for iteration in range(5):
    optimizer.zero_grad()
    objective = data_term(image) + 0.01 * roughness(image)
    objective.backward()
    optimizer.step()
    print(iteration, objective.item())
