"""The programs that are measured."""

from __future__ import annotations

import random
from dataclasses import dataclass

import torch
from torch import Tensor, nn

WIDTH = 51
BATCH = 8


class TwoCells(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.low, self.high = nn.LSTMCell(1, WIDTH), nn.LSTMCell(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, sequence: Tensor) -> Tensor:
        low = high = None
        guesses = []
        for x in sequence.unbind():
            low = self.low(x, low)
            high = self.high(low[0], high)
            guesses.append(self.head(high[0]))
        return torch.stack(guesses)


class HandWrittenCell(nn.Module):
    """One LSTM layer in which nearly every node comes from a call of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.from_input, self.from_state = nn.Linear(1, 4 * WIDTH), nn.Linear(WIDTH, 4 * WIDTH)
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, sequence: Tensor) -> Tensor:
        h = c = torch.zeros(BATCH, WIDTH)
        guesses = []
        for x in sequence.unbind():
            write, forget, candidate, read = (self.from_input(x) + self.from_state(h)).chunk(4, 1)
            c = forget.sigmoid() * c + write.sigmoid() * candidate.tanh()
            h = read.sigmoid() * c.tanh()
            guesses.append(self.head(h))
        return torch.stack(guesses)


class Irregular(nn.Module):
    """About 500 nodes, with no repeats to fold."""

    def __init__(self) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        choose, values = random.Random(0).choice, [self.start * x]
        for _ in range(250):
            join = getattr(torch, choose(["add", "sub", "maximum", "minimum", "atan2"]))
            bend = getattr(torch, choose(["sin", "cos", "tanh", "sigmoid", "atan"]))
            values.append(bend(join(values[-1], choose(values[-6:]))))
        return values[-1]


@dataclass
class Work:
    model: nn.Module
    input: Tensor
    iterations: int = 0  # of Adam; with none, it is one forward and one backward pass

    def loss(self) -> Tensor:
        output: Tensor = self.model(self.input)
        return output.square().mean()

    def run(self) -> None:
        if not self.iterations:
            self.model.zero_grad()
            self.loss().backward()
            return
        optimizer = torch.optim.Adam(self.model.parameters())
        for _ in range(self.iterations):
            optimizer.zero_grad()
            self.loss().backward()
            optimizer.step()


def two_cells(steps: int) -> Work:
    return Work(TwoCells(), torch.randn(steps, BATCH, 1))


def hand_written_cell(steps: int) -> Work:
    return Work(HandWrittenCell(), torch.randn(steps, BATCH, 1))


def training(iterations: int) -> Work:
    return Work(TwoCells(), torch.randn(10, BATCH, 1), iterations)


def two_cells_script(steps: int, head: str) -> str:
    """`two_cells` as a user would paste it. The picture has a box with the name `head`."""
    return f"""import torch
from torch import nn

class TwoCells(nn.Module):
    def __init__(self):
        super().__init__()
        self.low, self.high = nn.LSTMCell(1, {WIDTH}), nn.LSTMCell({WIDTH}, {WIDTH})
        self.{head} = nn.Linear({WIDTH}, 1)

    def forward(self, sequence):
        low = high = None
        guesses = []
        for x in sequence.unbind():
            low = self.low(x, low)
            high = self.high(low[0], high)
            guesses.append(self.{head}(high[0]))
        return torch.stack(guesses)

model = TwoCells()
model(torch.randn({steps}, {BATCH}, 1)).square().mean().backward()
"""


def unregistered_parameters(count: int) -> str:
    return f"""import torch
from torch import nn

class Stack(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers, self.head = layers, nn.Linear(8, 1)

    def forward(self, h):
        for layer in self.layers:
            h = h + 0.01 * layer(h).tanh()
        return self.head(h)

layers = []
for _ in range({count // 2}):
    layers += (nn.Linear(8, 8),)
model = Stack(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
"""


def repeated_lines(count: int) -> str:
    """With a fault in the middle of them."""
    half = "h = h * 1.0\n" * (count // 2)
    start = "import torch\nh = torch.ones(3, requires_grad=True)\n"
    return f"{start}{half}h = h.exp()\nh += 1\n{half}h.sum().backward()\n"


def nested_modules(depth: int) -> str:
    return f"""import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.layer, self.inner = nn.Linear(8, 8), inner

    def forward(self, x):
        return self.inner(x + 0.1 * self.layer(x).tanh())

model = nn.Identity()
for _ in range({depth}):
    model = Block(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
"""


def irregular() -> Work:
    return Work(Irregular(), torch.randn(BATCH, WIDTH))


def transformer(batch: int) -> Work:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    return Work(nn.TransformerEncoder(layer, 4), torch.randn(batch, 128, 256))
