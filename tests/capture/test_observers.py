"""Observers and probes plug in without the recorder, or each other, knowing of them."""

import ast
import inspect

import pytest
import torch
from helpers import ROOT, assert_same_training, run_plain, script
from torch import nn

from explorer.capture import recorder as recorder_module
from explorer.capture.graph.node_facts import NodeFacts
from explorer.capture.light.levels import Plan
from explorer.capture.observer import Observer, for_ops
from explorer.capture.observers import OBSERVERS
from explorer.capture.probes import PROBES
from explorer.capture.probes.probe import Probe, Trial, copied, experimenting
from explorer.capture.recorder import Recorder

CAPTURE = ROOT / "explorer" / "capture"
METHODS = [name for name, _ in inspect.getmembers(Observer, inspect.isfunction) if name[0] != "_"]

EVERY_EVENT = script("""
import contextlib

class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)

rnn = nn.GRU(2, 2).double()
optimizer = torch.optim.SGD(rnn.parameters(), 0.1)
for _ in range(2):
    optimizer.zero_grad()
    loss = Twice.apply(rnn(torch.randn(3, 1, 2).double())[0]).sum()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    nn.TransformerEncoderLayer(2, 2, 2).eval()(torch.ones(1, 1, 2))
for fault in (loss.backward, lambda: nn.Linear(2, 2)(torch.ones(3)), lambda: Twice.apply(None)):
    with contextlib.suppress(RuntimeError, TypeError):
        fault()
""")


def record_every_event(*extra_observers, text=EVERY_EVENT):
    recorder = Recorder(extra_observers=extra_observers, plan=Plan(light=text != EVERY_EVENT))
    with pytest.raises(KeyError), recorder:
        variables = run_plain(text)
        raise KeyError
    recorder.conclude(variables)
    return variables, recorder.trace()


@pytest.mark.parametrize("method", METHODS)
def test_an_observer_that_raises_harms_neither_the_program_nor_the_next_observer(method):
    calls = {"broken": 0, "next": 0}

    def broken(*_):
        calls["broken"] += 1
        raise ZeroDivisionError

    def working(*_):
        calls["next"] += 1
        return ()

    observers = [type(f.__name__, (Observer,), {method: f}) for f in (broken, working)]
    text = EVERY_EVENT.replace("range(2)", "range(60)") if "light" in method else EVERY_EVENT
    variables, trace = record_every_event(*observers, text=text)
    assert calls["next"] == calls["broken"] > 0
    assert_same_training(variables, run_plain(text), exact=True)
    assert "unrecorded-call" in trace.gaps
    assert len(trace.function_probes) == len(trace.recurrence_probes) == 1  # they come last


def test_an_observer_gets_only_the_ops_that_it_names():
    seen = []

    class Sines(Observer):
        @for_ops("sin")
        def on_op(self, op):
            seen.append((op.name, op.outputs[0].tolist(), [node.data.name for node in op.nodes]))

    x = torch.ones(1, requires_grad=True)
    with Recorder(extra_observers=[Sines]):
        y = x.cos().sin()
        y.exp()
    assert seen == [("sin", y.tolist(), [y.grad_fn.name()])]


def test_a_fact_lives_only_as_long_as_its_node():
    facts = NodeFacts()

    class Values(Observer):
        @for_ops("exp")
        def on_op(self, op):
            facts[op.nodes[-1]] = "replaced"
            facts[op.nodes[-1]] = op.inputs[0].item()

    with Recorder(extra_observers=[Values]) as recorder:
        for value in range(40):
            torch.tensor(float(value), requires_grad=True).exp().backward()
    trace = recorder.trace()
    assert sorted(facts.within(trace).values()) == [0, 1, 2, 37, 38, 39]
    assert len(facts) == 6


def test_a_new_probe_gets_its_events_and_the_callers_guard(monkeypatch):
    class Doubling(Probe):
        def on_module_call(self, call):
            self.module, self.input = call.module, copied(call.args[0])

        def run(self, guard):
            (self.answer,) = guard([Trial("doubling", self.replay)])

        def replay(self):
            with experimenting():
                return self.module(2 * self.input).item()

        def fill(self, trace):
            trace.output = self.answer

    monkeypatch.setattr(recorder_module, "PROBES", [*PROBES, Doubling])
    with Recorder() as recorder:
        nn.Tanh()(torch.ones(1))
    recorder.conclude({}, lambda trials: [f"{trial.name} {trial.run()}" for trial in trials])
    assert recorder.trace().output == f"doubling {torch.tensor(2.0).tanh().item()}"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_only_the_two_lists_name_an_observer_or_a_probe():
    modules = {each.__module__ for each in (*OBSERVERS, *PROBES)}
    naming = {path for path in CAPTURE.rglob("*.py") if modules.intersection(imports(path))}
    assert naming == {CAPTURE / "observers" / "__init__.py", CAPTURE / "probes" / "__init__.py"}


def test_every_observer_is_in_the_list():
    paths = (CAPTURE / "observers").rglob("[a-z]*.py")
    files = {path.stem for path in paths if path.parent.name != "shared"}
    assert files == {observer.__module__.rpartition(".")[2] for observer in OBSERVERS}


def test_the_docs_name_every_event():
    text = (ROOT / "docs" / "capture.md").read_text(encoding="utf-8")
    assert [name for name in METHODS if f"`{name}" not in text] == []


def test_a_non_leaf_parameter_is_no_device_error():
    weight = torch.ones(2, requires_grad=True)
    with pytest.raises(ValueError) as raised, Recorder(simulate="always") as recorder:
        torch.optim.SGD([weight.cuda(), 2 * weight])
    assert recorder.trace().error.message == str(raised.value)
