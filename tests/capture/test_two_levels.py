"""Random training loops do the same, and are counted alike, at both levels of recording."""

import random

import pytest
import torch
from helpers import assert_same_training, run_plain, script

from explorer.capture import internals
from explorer.capture.light.levels import Plan
from explorer.capture.recorder import Recorder

LOOP = """
class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)

body, head = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.2), nn.Tanh()), nn.Linear(4, 1)
weights = [*body.parameters(), *head.parameters()]
optimizers = {optimizers}
losses = []
for step in range(70 * {every}):
    x = torch.randn({rows}, 3)
    {clear}
    loss = F.mse_loss(head({forward}), x[:, :1])
    loss.backward()
    losses.append(loss.item())
    {clip}
    if step % {every} == 0:
        for optimizer in optimizers:
            optimizer.step()
        with torch.no_grad():
            for weight in () if optimizers else weights:
                weight -= 0.01 * weight.grad
    if step % 25 == 24:
        {evaluate}
next_number = torch.rand(())
"""
CHOICES = {
    "optimizers": [
        "[torch.optim.Adam(weights)]",
        "[torch.optim.SGD(each.parameters(), 0.01) for each in (body, head)]",
        "[]",
    ],
    "rows": ["8", "3 if step % 25 == 24 else 8", "2 + step % 13"],
    "clear": ["body.zero_grad(); head.zero_grad()", "for each in weights: each.grad = None"],
    "forward": [
        "body(x)",
        "Twice.apply(body(x))",
        "torch.utils.checkpoint.checkpoint(body, x, use_reentrant=False)",
    ],
    "clip": ["pass", "nn.utils.clip_grad_norm_(weights, 1.0)"],
    "every": ["1", "1", "2"],
    "evaluate": [
        "pass",
        "body.eval(); torch.no_grad()(body)(x); body.train()",
        "with torch.device('cpu'), torch.no_grad(): body(torch.randn(2, 3))",
    ],
}


def counted(trace):
    steps = [optimizer.steps for optimizer in trace.training.optimizers]
    rates = [curve.rates for curve in trace.history.rates]
    calls = [(each.calls, each.iterations) for each in trace.loss_calls]
    return trace.iteration_count, trace.progress.passes, steps, rates, calls, trace.remarks


@pytest.mark.parametrize("seed", range(10))
def test_a_light_run_computes_and_counts_what_a_full_one_does(seed):
    choose = random.Random(seed).choice
    text = script(LOOP.format(**{name: choose(ways) for name, ways in CHOICES.items()}))
    plain, traces = run_plain(text), []
    for plan in (Plan(light=True), Plan()):
        with Recorder(values=False, plan=plan) as recorder:
            variables = run_plain(text)
        assert not internals.modes()
        assert_same_training(variables, plain, exact=True)
        assert torch.equal(variables["next_number"], plain["next_number"])
        traces.append(recorder.trace())
    light, full = traces
    assert light.light.iterations and not light.light.signs
    assert counted(light) == counted(full)
    assert light.training.signed_losses == pytest.approx(plain["losses"])
