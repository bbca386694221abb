import copy

import torch
import torch.nn as nn
import torch.nn.functional as F


class MeanTeacher:
    def __init__(self, decay=0.95):
        self.student = nn.Sequential(nn.Linear(8, 20), nn.ReLU(), nn.Linear(20, 3))
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.student.parameters(), lr=5e-3)
        self.decay = decay

    @torch.no_grad()
    def update_teacher(self):
        for slow, fast in zip(self.teacher.parameters(), self.student.parameters()):
            slow.mul_(self.decay).add_(fast, alpha=1 - self.decay)

    def step(self, labelled, labels, unlabelled):
        with torch.no_grad():
            guess = self.teacher(unlabelled).softmax(1)
        noisy = unlabelled + 0.2 * torch.randn_like(unlabelled)
        loss = F.cross_entropy(self.student(labelled), labels) + F.mse_loss(
            self.student(noisy).softmax(1), guess
        )
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.update_teacher()
        return loss.item()


torch.manual_seed(0)
trainer = MeanTeacher()
for i in range(6):
    x = torch.randn(8, 8)
    print(i, trainer.step(x, x[:, :3].argmax(1), torch.randn(24, 8)))
