"""A probe runs the user's Function again, which must neither move nor mislead a random stream."""

import pytest
import torch
from helpers import run_plain, script, viewed

NOISY = """
import random
import numpy as np
random.seed(0), np.random.seed(0)
shared, own = np.random.default_rng(0), torch.Generator().manual_seed(0)

class Noisy(torch.autograd.Function):
    state = np.random.RandomState(0)

    @staticmethod
    def forward(ctx, x, layer):
        ctx.scale = 1 + float({draw})
        return x * ctx.scale

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.scale, None

layer = nn.Identity()
layer.rng = random.Random(0)
Noisy.apply(torch.ones(3, requires_grad=True), layer).sum().backward()
def draw():
    return float({draw})
"""
DRAWS = [
    "torch.rand(())",
    "random.random()",
    "np.random.randn()",
    "shared.random()",
    "torch.rand((), generator=own)",
    "Noisy.state.rand()",
    "layer.rng.random()",
    "torch.rand((), generator=torch.cuda.default_generators[0])",
]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_stream_is_replayed_and_left_as_it_was(draw, monkeypatch):
    text = script(NOISY.format(draw=draw))

    def start_gpu():
        monkeypatch.setattr(torch.cuda, "default_generators", (torch.Generator().manual_seed(0),))

    start_gpu()
    plain = run_plain(text)["draw"]()
    start_gpu()
    variables, viewer = viewed(text)
    assert variables["draw"]() == plain
    (probe,) = viewer.report.trace.function_probes
    assert [check.scale for check in probe.checks] == [pytest.approx(0.5)]


def test_an_idle_gpu_is_left_alone(monkeypatch):
    started = []
    for module in (torch.cuda, torch.xpu):
        monkeypatch.setattr(module, "_lazy_init", lambda: started.append(True))
    _, viewer = viewed(script(NOISY.format(draw=DRAWS[0])))
    assert viewer.report.trace.function_probes and not started
