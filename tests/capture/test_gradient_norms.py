"""The shortcuts that make recording fast give the same facts as asking every node."""

import gc
import weakref

import pytest
import torch
from helpers import run_plain, run_recorded, script
from torch import nn

from explorer.capture.graph import readings
from explorer.capture.observers import values
from explorer.capture.recorder import Recorder
from explorer.rules import diagnose
from explorer.trace import Trace

CELL = """
    cell = nn.{kind}(4, 4, {options})
    state = None
    for x in torch.randn(6, {batch}, 4, requires_grad={learns}):
        state = cell(x, state)
    loss = (state[0] * state[-1]).sum()
"""
CELLS = {
    f"{kind}-{batch}-{options}": CELL.format(kind=kind, batch=batch, options=options, learns=learns)
    for kind in ("LSTMCell", "GRUCell", "RNNCell")
    for batch, options, learns in ((3, "", False), (1, "bias=False", True))
}
START = "w = torch.randn(3, 3, requires_grad=True)\nh = w.exp()\n"
PROGRAMS = CELLS | {
    "computed-weights": """
        w, h = torch.randn(4, 4, requires_grad=True), torch.randn(2, 4)
        a, b = w.sin(), w.cos()
        for x in torch.randn(5, 2, 4):
            h = torch.rnn_tanh_cell(x, h, a, b)
        loss = h.sum()
    """,
    "autocast": """
        cell, h = nn.RNNCell(4, 4), None
        with torch.autocast("cpu"):
            for x in torch.randn(5, 2, 4):
                h = cell(x, h)
        loss = h.float().sum()
    """,
    "transformer": "loss = nn.TransformerEncoderLayer(6, 2, 8)(torch.randn(4, 2, 6)).exp().sum()",
    "summed": START + "loss = (h + h + h.t() + h[0] + h[1:].sum() + h.view(-1)[2]).sin().sum()",
    "broadcast": START + "loss = (h + h.sum(0) + h.double()).sin().sum()",
    "tensor-hook": START + "h.register_hook(lambda g: g * 5)\nloss = h.sin().sum()",
    "hidden-write": START
    + "def clip(g):\n    g.data.mul_(5)\nh.register_hook(clip)\nloss = h.sin().sum()",
    "custom": START
    + """
class Scale(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, g: g.mul_(7))
loss = Scale.apply(h).sin().sum()
""",
}


def close_to(gradient):
    tolerance = 1e-2 if gradient.dtype == torch.bfloat16 else 1e-5
    return pytest.approx(gradient.double().norm().item(), rel=tolerance)


def plain_steps(roots):
    """Each node's name and the norms of its gradients, from ordinary hooks."""
    steps, seen, pending = [], set(), [root.grad_fn for root in roots]

    def norms(gradients):
        return tuple(None if g is None else close_to(g) for g in gradients)

    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
            name = type(node).__name__
            node.register_prehook(lambda got, name=name: steps.append([name, norms(got)]))
            node.register_hook(lambda sent, _: steps[-1].append(norms(sent)))
    torch.autograd.backward(roots)
    return steps


@pytest.fixture(autouse=True)
def as_in_a_large_graph(monkeypatch):
    """In a small one every node is followed for its values, which switches a shortcut off."""
    monkeypatch.setattr(values, "SMALL_GRAPH", 0)


def recorded_steps(trace):
    trace = Trace.from_json(trace.to_json())
    return [[trace.nodes[s.node].name, s.received, s.sent] for s in trace.passes[-1].node_runs]


@pytest.fixture(params=["at-once", "deferred"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(readings.Readings, "at_once", request.param == "at-once")


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_step_has_the_norms_that_plain_hooks_see(name):
    text = script(PROGRAMS[name])
    _, trace = run_recorded(text + "\nloss.backward()")
    assert recorded_steps(trace) == plain_steps([run_plain(text)["loss"]])
    assert not trace.remarks


def test_a_root_behind_another_root_gets_both_gradients():
    text = script(START, "inner = h.sum()\nroots = [inner * 3, inner]\n")
    _, trace = run_recorded(text + "torch.autograd.backward(roots)")
    assert recorded_steps(trace) == plain_steps(run_plain(text)["roots"])


@pytest.mark.parametrize("wanted", ["h", "unused", "[h, w]"])
def test_only_the_nodes_that_run_get_a_step(wanted):
    text = script(START, "unused = w.cos()\nloss = h.sin().sum()\n")
    call = f"torch.autograd.grad(loss, {wanted}, allow_unused=True)"
    variables, ran = run_plain(text), []
    root = variables["loss"].grad_fn
    for node in (root, root.next_functions[0][0], variables["h"].grad_fn):
        node.register_prehook(lambda _, node=node: ran.append(node.name()))
    eval(call, variables)
    assert [name for name, *_ in recorded_steps(run_recorded(text + call)[1])] == ran


def test_a_node_from_before_the_recording_gets_no_step_unless_it_runs():
    h = torch.ones(2, requires_grad=True).exp()
    with Recorder() as recorder:
        torch.autograd.grad(h.sum(), h)
    assert [name for name, *_ in recorded_steps(recorder.trace())] == ["SumBackward0"]


def test_an_ended_recording_is_freed():
    with torch.inference_mode():
        recorder = Recorder()
    with recorder:
        run_plain(script(CELLS["GRUCell-3-"], "loss.backward()"))
    context = weakref.ref(recorder._context)
    del recorder
    gc.collect()
    assert context() is None


@pytest.mark.parametrize("small_graph", [0, 500])
def test_a_gradient_is_still_taken_without_a_copy(small_graph, monkeypatch):
    monkeypatch.setattr(values, "SMALL_GRAPH", small_graph)
    w, seen = torch.ones(3, 3, requires_grad=True), []
    with Recorder():
        h = w.t().t().exp()
        h.grad_fn.register_hook(lambda sent, _: seen.append(sent[0].data_ptr()))
        h.sum().backward()
    assert seen == [w.grad.data_ptr()]


def test_the_programs_own_node_hooks_can_be_added_and_removed():
    calls = []
    with Recorder():
        loss = torch.ones(1, requires_grad=True).exp()
    loss.grad_fn.register_hook(lambda *_: calls.append("kept"))
    loss.grad_fn.register_prehook(lambda *_: calls.append("removed")).remove()
    loss.backward()
    assert calls == ["kept"]


def test_deferred_numbers_come_back_in_one_transfer_for_each_pass(monkeypatch):
    monkeypatch.setattr(readings.Readings, "at_once", False)
    reads = []
    for name in ("item", "tolist", "__float__", "__bool__"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda t, n=name, r=read: reads.append(n) or r(t))
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
    with Recorder() as recorder:
        for _ in range(3):
            model(torch.ones(2, 3)).sum().backward()
    assert reads == ["tolist"] * 3
    assert len(recorder.trace().training.losses) == 3


@pytest.mark.parametrize(
    "term",
    [
        "(w - 5).log() * w",
        "(w * 0).sqrt()",
        "(w * 1e3).exp() * 0",
        "w * torch.tensor([1, torch.nan, 2])",
        "(w + torch.full([3], -torch.inf)).softmax(0)",
        "torch.where(w > 9, (w - 9).sqrt(), w)",
    ],
)
def test_deferred_numbers_lead_to_the_same_nan(term, monkeypatch):
    text = script(f"""
        w = nn.Parameter(torch.tensor([1.0, 2.0, 3.0]))
        optimizer = torch.optim.SGD([w], lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            term = {term}
            term.sum().backward()
            optimizer.step()
    """)

    def outcome():
        trace = run_recorded(text)[1]
        nodes = [node for _, node in sorted(trace.nodes.items())]
        origins = [node.non_finite for node in nodes if node.iteration == 0]
        return (
            origins,
            trace.training.losses,
            [(d.finding.rule, d.finding.message) for d in diagnose(trace)],
        )

    origins, losses, findings = outcome()
    monkeypatch.setattr(readings.Readings, "at_once", False)
    assert findings[0][0] == "nan-gradient"
    assert outcome() == (origins, pytest.approx(losses), findings)
