import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
enc, dec, clf = nn.Linear(4, 2), nn.Linear(2, 4), nn.Linear(2, 1)
x, y = torch.randn(8, 4), torch.randn(8, 1)
opt = torch.optim.Adam([*enc.parameters(), *dec.parameters()], lr=0.01)
for i in range(4):  # pretrain
    opt.zero_grad()
    F.mse_loss(dec(enc(x)), x).backward()
    opt.step()
opt = torch.optim.Adam(enc.parameters(), lr=0.001)
for i in range(4):  # fine-tune the encoder, with a new classifier
    opt.zero_grad()
    F.mse_loss(clf(enc(x)), y).backward()
    opt.step()
