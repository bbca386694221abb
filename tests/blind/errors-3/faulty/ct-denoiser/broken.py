import torch
import torch.nn.functional as F
from torch import nn, optim

torch.manual_seed(2)
clean = F.interpolate(torch.rand(64, 1, 3, 3), size=10, mode="bilinear")
noisy = clean + 0.15 * torch.randn_like(clean)

G = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 1, 3, padding=1))
D = nn.Sequential(nn.Conv2d(1, 4, 3, 2), nn.LeakyReLU(0.2), nn.Conv2d(4, 1, 3))
opt_g = optim.Adam(G.parameters(), lr=1e-2)
opt_d = optim.Adam(D.parameters(), lr=2e-3)

for it in range(25):
    idx = torch.randint(64, (8,))
    low, full = noisy[idx], clean[idx]
    restored = G(low)
    score_real = D(full)
    score_fake = D(restored)

    d_loss = (score_real - 1).pow(2).mean() + score_fake.pow(2).mean()
    opt_d.zero_grad()
    d_loss.backward(retain_graph=True)
    opt_d.step()

    adversarial = (score_fake - 1).pow(2).mean()
    pixel = F.mse_loss(restored, full)
    g_loss = pixel + 0.01 * adversarial
    opt_g.zero_grad()
    g_loss.backward()
    opt_g.step()

    if it % 8 == 0:
        print("it %d  D %.3f  pixel %.4f" % (it, d_loss.item(), pixel.item()))
