import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class FrameCentering(nn.Module):
    def __init__(self, size, momentum=0.1):
        super().__init__()
        self.momentum = momentum
        self.gain = nn.Parameter(torch.ones(size))
        self.register_buffer("running_mean", torch.zeros(size))

    def forward(self, frames):
        if self.training:
            mean = frames.mean(dim=(0, 1))
            self.running_mean = (
                1 - self.momentum
            ) * self.running_mean + self.momentum * mean.detach()
        else:
            mean = self.running_mean
        return self.gain * (frames - mean)


class PhoneTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(13, 20, batch_first=True)
        self.norm = FrameCentering(20)
        self.classify = nn.Linear(20, 6)

    def forward(self, mfcc):
        return self.classify(self.norm(self.rnn(mfcc)[0]))


tagger = PhoneTagger()
sgd = torch.optim.SGD(tagger.parameters(), lr=0.1, momentum=0.9)

for i in range(8):
    mfcc = torch.randn(4, 12, 13)
    phones = torch.randint(6, (4, 12))
    sgd.zero_grad()
    loss = F.cross_entropy(tagger(mfcc).transpose(1, 2), phones)
    loss.backward()
    sgd.step()
    print("iter", i, "loss", round(loss.item(), 4))
