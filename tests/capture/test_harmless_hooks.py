"""No hook of ours raises into the program or changes it."""

import gc
import os
import pickle
import sys
import warnings
import weakref

import pytest
import torch
from helpers import assert_same_training, run_plain, run_recorded, script
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import explorer
from explorer.capture import remarks
from explorer.capture.emitters.ops import Ops
from explorer.capture.graph.backward import Passes
from explorer.capture.graph.modules import Modules
from explorer.capture.graph.nodes import Graph
from explorer.capture.graph.norms import PassNorms
from explorer.capture.graph.readings import Readings
from explorer.capture.observers.cuts import Cuts
from explorer.capture.observers.functions import FunctionUses
from explorer.capture.observers.gradients import Gradients
from explorer.capture.observers.losses import Losses
from explorer.capture.observers.optimizers import Optimizers
from explorer.capture.observers.shared import changes
from explorer.capture.observers.shared.loop_log import LoopLog
from explorer.capture.phases import Phases

TRAINING = script("""
class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)

net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)).train()
optimizer = torch.optim.Adam(net.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    Twice.apply(net(torch.randn(4, 3))).square().mean().backward()
    with torch.no_grad():
        optimizer.step()
""")


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (Ops, "_record"),
        (FunctionUses, "_use"),
        (Graph, "adopt"),
        (Cuts, "before_op"),
        (Modules, "enter"),
        (Modules, "facts"),
        (PassNorms, "received"),
        (Passes, "_end"),
        (LoopLog, "add"),
        (Optimizers, "_held"),
        (Gradients, "after_accumulation"),
        (Losses, "before_backward"),
        (Phases, "begin_step"),
        (Phases, "current"),
    ],
)
def test_a_fault_of_ours_stays_ours(monkeypatch, owner, method):
    monkeypatch.setattr(owner, method, lambda *_, **__: 1 / 0)
    variables, trace = run_recorded(TRAINING)
    assert_same_training(variables, run_plain(TRAINING), exact=True)
    assert trace.gaps == {"unrecorded-call"}
    assert any("could not be recorded (ZeroDivisionError)" in each for each in trace.remarks)


def test_the_programs_error_survives_a_fault_of_ours(monkeypatch):
    monkeypatch.setattr(Passes, "_failed", lambda *_: 1 / 0)
    with pytest.raises(RuntimeError, match="modified by an inplace"), explorer.record():
        torch.ones(2, requires_grad=True).exp().mul_(2).sum().backward()


def test_a_step_gets_the_very_arguments_that_it_was_given():
    class Stepper(torch.optim.SGD):
        def step(self, *args, **kwargs):
            return *args, *kwargs.values()

    net = torch.nn.Linear(2, 2)
    with explorer.record():
        given = Stepper(net.parameters()).step(net, closure=net.forward)
    assert given == (net, net.forward)


def test_a_caught_error_keeps_no_tensor_alive():
    gc.disable()
    try:
        with explorer.record():
            x = torch.ones(2)
            alive = weakref.ref(x)
            with pytest.raises(RuntimeError):
                torch.nn.Linear(3, 3)(x)
            del x
            assert alive() is None
    finally:
        gc.enable()


class NoFloat64(TorchDispatchMode):
    """Refuses what Apple's MPS refuses."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if (kwargs or {}).get("dtype") in (torch.float64, torch.complex128):
            raise TypeError("MPS has no float64")
        return func(*args, **(kwargs or {}))


def test_a_device_without_float64_is_recorded_whole(monkeypatch):
    monkeypatch.setattr(Readings, "at_once", False)
    monkeypatch.setattr(torch.Tensor, "is_mps", property(lambda _: True))
    with NoFloat64():
        variables, trace = run_recorded(TRAINING)
    assert_same_training(variables, run_plain(TRAINING), exact=True)
    assert trace.remarks == []
    assert [leaf.changed for leaf in trace.leaves.values()] == [True] * 4


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    st.integers(1, 100_000),
    st.integers(0, 2**31),
)
def test_the_smallest_change_to_one_weight_moves_the_checksum(dtype, size, seed):
    weights = torch.randn(size, generator=torch.Generator().manual_seed(seed)).to(dtype)
    before = changes.checksum(weights)
    assert changes.checksum(weights.clone()) == before
    weights[seed % size] = weights[seed % size].nextafter(torch.tensor(9, dtype=dtype))
    assert changes.checksum(weights) != before


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.kernels.append(func)
        return func(*args, **(kwargs or {}))


def test_nothing_of_ours_runs_while_a_cuda_graph_is_captured(monkeypatch):
    def captured_kernels():
        variables = run_plain(TRAINING)
        net, optimizer = variables["net"], variables["optimizer"]
        with monkeypatch.context() as patch, Counting() as mode:
            patch.setattr(torch.cuda, "is_initialized", lambda: True)
            patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
            net(torch.ones(3)).sum().backward()
            optimizer.step()
        return mode.kernels

    with explorer.record() as run:
        recorded = captured_kernels()
    assert recorded == captured_kernels()
    assert remarks.CUDA_GRAPH in run.to_dict()["remarks"]
    assert "No known fault" not in str(run)


NESTED = """
class Block(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.layer, self.inner = nn.Linear(2, 2), inner

    def forward(self, x):
        return self.inner(x + 0.1 * self.layer(x).tanh())

net = nn.Identity()
for _ in range(240):
    net = Block(net)
net.train()(torch.ones(2)).sum().backward()
"""


def test_modules_may_nest_as_deep_as_under_python(check):
    report = check(script(NESTED))
    assert (report.trace.status, report.trace.remarks) == ("finished", [])


def test_endless_recursion_still_ends(check):
    report = check(script(NESTED).replace("self.inner(", "self("))
    assert report.trace.error.type == "RecursionError"


def test_a_recording_leaves_the_interpreter_as_it_was():
    def settings():
        return sys.getrecursionlimit(), warnings.showwarning, os.system, os.fork

    before = settings()
    with explorer.record():
        run_plain(TRAINING)
        assert all(pickle.dumps(wrapped) for wrapped in (os.system, torch.from_numpy))
    assert settings() == before
