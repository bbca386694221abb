"""A failed call's operands, and the lines that they are traced to."""

import contextlib
import linecache
import random

import pytest
from helpers import assert_mends, line_of, run_plain, script
from msgspec.structs import replace

from explorer import pipeline
from explorer.capture.observers.shared import step_log
from explorer.capture.recorder import Recorder
from explorer.reporters import json_line, saved, terminal
from explorer.trace import Trace
from explorer.trace.validation import check_trace
from explorer.view import verdict
from explorer.view.viewer import Viewer

SETUP = """\
import copy
import numpy as np
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset
net, x, y = nn.Linear(4, 3), torch.randn(9, 4), torch.arange(9) % 3
"""
PADDED = """\
ids = pad_sequence([y[:3], y[:2]], batch_first=True, padding_value=-1)  # cause
inputs = ids[:, 1:]
nn.Embedding(3, 2)(inputs)
"""
FAULTS = {
    "out-of-range": [
        PADDED,
        "labels = np.arange(9) % 3\nlabels[8] = -1  # cause\nt = torch.LongTensor(labels)\n"
        "for a, b in DataLoader(TensorDataset(x, t), 4):\n"
        "    F.cross_entropy(net(a), b).backward()",
        "table = nn.Embedding(2, 4)  # cause\ntable(y)",
        "y -= 1  # cause\nF.one_hot(y.view(3, 3), 3)",
        "p = net(x).sigmoid() * 2  # cause\nF.binary_cross_entropy(p.t(), torch.ones(3, 9))",
        "scale = net(x)  # cause\ntorch.distributions.Normal(0.0, scale[:, 0])",
    ],
    "non-finite-operand": [
        "e = (net(x) * 900).exp()  # cause\np = e / e.sum(1, keepdim=True)\np.multinomial(1)",
        "s = net(x).masked_fill(y[:, None] > 1, -torch.inf)  # cause\np = s.softmax(1)\n"
        "torch.distributions.Categorical(p)",
    ],
    "shape-mismatch": [
        "a = x.view(3, 3, 4)[:, 1:]  # cause\nF.cross_entropy(net(a).flatten(0, 1), y.view(3, 3)"
        ".flatten())",
        "a = x.view(1, 9, 4).transpose(0, 1)  # cause\nrnn = nn.GRU(4, 3, batch_first=True)\n"
        "F.cross_entropy(rnn(a)[0][:, -1], y[:1])",
        "for (a,) in DataLoader(TensorDataset(x), 7):\n    ones = torch.ones(7, 3)  # cause\n"
        "    F.binary_cross_entropy_with_logits(net(a), ones).backward()",
        "norm = nn.BatchNorm1d(4)\nloader = DataLoader(TensorDataset(x), 4)  # cause\n"
        "for (a,) in loader:\n    norm(a).sum().backward()",
        "kept = 0\nfor (a,) in DataLoader(TensorDataset(x), 7):\n    h = net(a) + kept\n"
        "    kept = h.detach()  # cause\n    h.sum().backward()",
        "a = x.t()[None]\nlow = F.max_pool1d(a, 2)  # cause\n"
        "torch.cat([F.interpolate(low, scale_factor=2), a], 1)",
        "a = net(x).view(3, 9, 1).mean(0)  # cause\nF.mse_loss(a, torch.ones(3, 1))",
    ],
    "non-contiguous": ["a = net(x).t()\na.view(-1)  # cause"],
    "graph-cut": [
        "twin = copy.deepcopy(net)  # cause\ntorch.autograd.grad(twin(x).sum(), net.weight)",
        "loss = torch.zeros(())  # cause\n(loss / 2).backward()",
        "net.requires_grad_(False)  # cause\nnn.Linear(1, 1).requires_grad_(False)\n"
        "net(x).sum().backward()",
    ],
}


def recorded(text, **options):
    """As `record()` reports it: with no child and no rerun."""
    linecache.cache["<script>"] = (len(text), None, text.splitlines(keepends=True), "<script>")
    try:
        with contextlib.suppress(Exception), Recorder(**options) as recorder:
            run_plain(text)
    finally:
        del linecache.cache["<script>"]
    trace = Trace.from_json(recorder.trace().to_json())
    check_trace(trace)
    assert trace.remarks == []
    return pipeline.report_without_reruns("<script>", trace)


@pytest.mark.parametrize(("rule", "fault"), [(r, f) for r, each in FAULTS.items() for f in each])
def test_the_finding_is_on_the_line_where_the_operand_went_wrong(rule, fault, monkeypatch):
    # An earlier test's `torch.compile` switches this off for the whole process.
    monkeypatch.setattr("torch.distributions.Distribution._validate_args", True)
    text = script(SETUP, fault)
    finding = recorded(text).findings[0]
    assert (finding.rule, finding.line) == (rule, line_of(text))
    assert any(operand.is_suspect and operand.path for operand in finding.operands)


@pytest.mark.parametrize("seed", range(6))
def test_a_short_axis_is_followed_through_any_calls(seed):
    """Each call leaves the axes where they were, though not by the same way."""
    calls = ["a.relu()", "a.transpose(0, 2).clone().permute(2, 1, 0)", "nn.Linear(4, 4)(a)"]
    calls += ["a[None].sum(0)", "a @ torch.eye(4)", "torch.stack(a.unbind(0))", "a * torch.ones(4)"]
    lines = [f"a = {call}" for call in random.Random(seed).choices(calls, k=6)]
    lines.insert(seed, "a = a[:, 1:]  # cause")
    text = script("\n".join(["a = b = torch.randn(2, 7, 4)", *lines, "a + b"]))
    assert recorded(text).findings[0].line == line_of(text)


@pytest.mark.parametrize(
    ("template", "broken", "right", "rule"),
    [
        (
            "t = (y + 1)FAULT  # cause\nloss = F.cross_entropy(net(x), t)",
            "",
            " - 1",
            "out-of-range",
        ),
        (
            "rnn = nn.GRU(4, 3, batch_first=FAULT)  # cause\n"
            "loss = F.cross_entropy(rnn(x.view(9, 1, 4).repeat(1, 2, 1))[1][0], y)",
            "False",
            "True",
            "shape-mismatch",
        ),
    ],
)
def test_a_fix_trains_as_the_authors_own_would(check, template, broken, right, rule):
    assert_mends(check, f"{SETUP}{template}\nloss.backward()\n", broken, right, rule)


def test_every_form_of_a_report_has_the_operands_and_the_path():
    text = script(SETUP, PADDED)
    report, cause = recorded(text), line_of(text)
    assert not report.findings[0].fixes  # a clamp would only silence it
    ids = json_line.to_dict(report)["findings"][0]["operands"][0]
    assert (ids["name"], ids["shape"], ids["range"]) == ("inputs", (2, 2), "-1 to 2")
    assert [step["line"] for step in ids["path"]] == [cause, cause + 1]
    assert f"from line {cause}: pad_sequence(…)" in terminal.render(report)
    assert "<code>inputs</code> int64[2, 2], cpu, -1 to 2" in verdict.describe(report, 0)
    scene = Viewer(report).scene()
    way = [(scene.boxes[e.producer], scene.boxes[e.consumer]) for e in scene.edges if e.on_path]
    assert [box.line for box, _ in way] == [cause, cause + 1]
    assert way[0][0].flagged
    assert way[-1][1].failing


def test_two_possible_origins_are_both_shown():
    text = script(SETUP, "head = nn.Linear(5, 1)  # cause\nhead(net(x))")
    finding = recorded(text).findings[0]
    assert finding.line == line_of(text)
    assert finding.related[0].label == "or it began here: `net` gives 3 features"


def test_an_unknown_error_gets_its_operands_and_no_finding():
    report = recorded(script("square = -torch.eye(2)\ntorch.bincount(square)"))
    assert report.findings == []
    assert "operand `square`: float32[2, 2], cpu, -1 to 0, from line 6" in terminal.render(report)


def test_without_values_no_range_is_kept():
    report = recorded(script(SETUP, PADDED), values=False)
    (failure,) = report.trace.failures
    assert not any(each.range for each in (*failure.operands, *failure.steps))
    assert report.findings[0].rule == "out-of-range"


@pytest.mark.parametrize(
    "text",
    [
        "torch.bincount(torch.eye(2) * -731)",
        "w = nn.Parameter(torch.tensor([730.0, 731.0]))\nw.exp().sum().backward()",
    ],
)
def test_a_trace_that_is_opened_without_values_quotes_no_range(text):
    report = recorded(script(text))
    (operand,) = report.operands or [None]
    quoted = operand.range if operand else report.findings[0].evidence[0]
    assert " to " in quoted and quoted in terminal.render(report)
    assert quoted not in terminal.render(saved.loads(saved.dumps(report), values=False))


def test_a_value_that_is_carried_along_keeps_a_bounded_past(monkeypatch):
    monkeypatch.setattr(step_log, "KEEP_FIRST", 5)
    monkeypatch.setattr(step_log, "KEEP_LAST", 20)
    text = script("a = torch.ones(3)\nfor _ in range(200):\n    a = a + 1\na + torch.ones(2)")
    (failure,) = recorded(text).trace.failures
    assert len(failure.steps) < 25
    assert any(step.is_cut_off for step in failure.steps)


def test_steps_that_form_a_circle_are_refused():
    trace = recorded(script(SETUP, PADDED)).trace
    steps = trace.failures[0].steps
    steps[0] = replace(steps[0], sources=[0])
    with pytest.raises(ValueError, match="circle"):
        check_trace(trace)
