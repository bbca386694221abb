"""A repeated call, or one that must be finite, is recorded just as if we had looked."""

import contextlib
import math
import random

import msgspec
import pytest
import torch
from helpers import run_plain, script

from explorer.capture.graph import repeats
from explorer.capture.observers import finiteness, values
from explorer.capture.recorder import Recorder

# Each gives a [4, 4] from `h` and `g`, which are too. `t` is the step, and `mask`, `ids`, `lengths`
# and `p` keep their layouts while their values change.
CALLS = """
    h + g | h * g | h * h | h - 0.5 * g | 1 - h | h * t | h / (g.abs() + 1) | h ** 2 | -h | h * 1e3
    h.sigmoid() | torch.tanh(h) | F.relu(h) | h.cos() | F.gelu(h) | h.softmax(t % 2) | h.exp()
    h @ g | h.t() @ w | F.linear(h, w) | layer(h) | layer(h[None])[0] | h @ (w if t % 2 else frozen)
    h * (g if t % 3 else g.detach()) | h * (g if t % 2 else g.t()) | h * (w if t % 2 else g)
    h.add(g, alpha=1e38) | h * math.inf | h.log() | h.sqrt() | h.half().mul(300).mul(300).float()
    torch.mul(**({"input": h, "other": g} if t % 2 else {"other": h, "input": g}))
    h.clamp(*((g, None) if t % 2 else (None, g))) | torch.where(mask, h, g) | h.masked_fill(mask, 0)
    h + h[mask].sum() | h + h.masked_select(mask).mean() | h[ids] | h[0, ids] + g | h[:, t % 4] + g
    h[(ids, slice(None)) if t % 2 else (slice(None), ids)] | h[ids.tolist()] | F.embedding(ids, h)
    h.gather(1, ids.expand(4, 4)) | h.sort()[0] | h + h.max(t % 2)[0] | h.cumsum(0) | h.flip(0)
    torch.cat([h, g])[2:6] | torch.stack([h, g]).mean(0) | torch.mul(*torch.cat([h, g]).chunk(2))
    h.t().reshape(16).view(4, 4) | torch.einsum("ij,jk->ik" if t % 2 else "ij,kj->ik", h, g)
    F.dropout(h, t % 3 / 2) | F.dropout(h, p) | F.normalize(h) | h + F.cosine_similarity(h, g)
    F.layer_norm(h, [4], *((w[0], None) if t % 2 else (None, w[0]))) | norm.train(t < 5)(h)
    conv(h[None])[0] | F.max_pool1d(h, 3, 1, 1) | h + F.cross_entropy(g, ids) | h + F.mse_loss(h, g)
    h + F.ctc_loss(g[:, None].log_softmax(2), ids[None] % 3 + 1, lengths + 2, lengths)
    h + h.repeat_interleave(ids, 0).sum(0) | h + h.narrow(0, 0, lengths[0]).sum(0)
    lstm_cell(h, (g, h.sin()))[t % 2] | gru_cell(h, g) | rnn_cell(h, g) | gru(h)[0]
    attention(h, g, w)[0] | attention(h, h, h)[0] | F.scaled_dot_product_attention(h, g, w)
    (h * 1j).exp().abs() | torch.complex(h, 99 * g).tanh().real | h.double().sin().float()
    (h + 0).mul_(g) | Double.apply(h) | torch.sparse.mm(frozen.to_sparse(), h) | poisoned(h).tanh()
"""
CALLS = [call.strip() for line in CALLS.strip().split("\n") for call in line.split(" | ")]
PROGRAM = """
import math

class Double(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, g: g * 2)

def poisoned(x):
    x = x.sin()
    x.detach().numpy()[0] = math.nan
    return x

w, frozen = nn.Parameter(torch.randn(4, 4)), nn.Parameter(torch.randn(4, 4), requires_grad=False)
layer, norm, conv = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Conv1d(4, 4, 3, padding=1)
lstm_cell, gru_cell, rnn_cell = nn.LSTMCell(4, 4), nn.GRUCell(4, 4), nn.RNNCell(4, 4)
gru, attention = nn.GRU(4, 4), nn.MultiheadAttention(4, 2)
h, g = w.sin(), w.cos()
for t in range(9):
    mask, ids, lengths = torch.rand(4, 4) < 0.5, torch.randint(4, [4]), torch.randint(1, 3, [1])
    p = torch.tensor(t % 3 / 2)
    before = h
{steps}
loss = h.sum()
{ending}
"""
ENDINGS = [
    "loss.backward()",
    "loss.backward(create_graph=True)",
    "torch.autograd.grad(loss, [before, w], allow_unused=True)",
    "before.register_hook(lambda gradient: 3 * gradient)\nloss.backward()",
    "before.register_hook(lambda gradient: 1 / 0)\nloss.backward()",
    "h.grad_fn.register_hook(lambda sent, _: tuple(g if g is None else 3 * g for g in sent))"
    "\nloss.backward()",
    "w.detach().add_(1)\nloss.backward()",
    "before.sum().backward()\nloss.backward()",
    "(loss * math.inf).backward()",
]


@pytest.fixture(autouse=True)
def as_in_a_large_graph(monkeypatch):
    """In a small one every node is followed for its values, so that none is quiet."""
    monkeypatch.setattr(values, "SMALL_GRAPH", 0)


@pytest.fixture(autouse=True)
def with_empty_tensors_filled():
    """`ctc_loss` saves a table that it has filled only in part."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def comparable(value, storages):
    """With the storages numbered in order of appearance, and no NaN that differs from itself."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        if "storage" in fields:
            fields["storage"] = storages.setdefault(fields["storage"], len(storages))
        return comparable(fields, storages)
    if isinstance(value, dict):
        return {key: comparable(value[key], storages) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [comparable(each, storages) for each in value]
    return "nan" if value != value else value


def recorded(text):
    with contextlib.suppress(RuntimeError, ZeroDivisionError), Recorder() as recorder:
        run_plain(text)
    trace = recorder.trace()
    assert trace.passes and not trace.gaps
    return comparable(trace, {})


def assert_recorded_alike(text, monkeypatch):
    traces = []
    for _ in range(2):
        traces.append(recorded(text))
        monkeypatch.setattr(repeats, "MAX_ITEMS", -1)
        monkeypatch.setattr(finiteness, "bound_of", lambda _: math.inf)
    for section, with_shortcuts in traces[0].items():
        assert with_shortcuts == traces[1][section], section


@pytest.mark.parametrize("seed", range(24))
def test_the_shortcuts_change_no_trace(seed, monkeypatch):
    """Between them the seeds make every call twice, in different company."""
    calls = CALLS[:]
    random.Random(seed // 12).shuffle(calls)
    steps = "\n".join(f"    h, g = {call}, h" for call in calls[seed % 12 :: 12])
    text = script(PROGRAM.format(steps=steps, ending=ENDINGS[seed % len(ENDINGS)]))
    assert_recorded_alike(text, monkeypatch)


@pytest.mark.parametrize("ending", ENDINGS)
def test_they_change_none_of_a_cell(ending, monkeypatch):
    steps = "    h, g = lstm_cell(frozen, (h, g))"
    assert_recorded_alike(script(PROGRAM.format(steps=steps, ending=ending)), monkeypatch)


def test_a_longer_loop_asks_no_more_nodes_and_measures_only_its_layers(monkeypatch):
    asked, measured = [], []
    ask, measure = repeats.ask, finiteness._measured_bound
    monkeypatch.setattr(repeats, "ask", lambda *a, **kw: asked.append(1) or ask(*a, **kw))
    monkeypatch.setattr(finiteness, "_measured_bound", lambda t: measured.append(1) or measure(t))

    def counts(steps):
        del asked[:], measured[:]
        recorded(
            script(f"""
            layer, h = nn.Linear(4, 8), torch.zeros(2, 4)
            for _ in range({steps}):
                gate, candidate = layer(h).chunk(2, 1)
                h = (1 - gate.sigmoid()) * F.relu(candidate).tanh()
            h.sum().backward()
        """)
        )
        return len(asked), len(measured)

    few, many = counts(5), counts(15)
    assert many == (few[0], few[1] + 10)


@pytest.mark.parametrize(
    ("start", "steps"),
    [
        ("torch.full([4], 1e-30)", "for _ in range(30):\n    h = h * 1000"),  # its norm is 0
        # Each of the first products is rounded back up to the smallest float16.
        (
            "torch.full([4], 6e-8, dtype=torch.half)",
            "for factor in [0.6] * 60 + [1000] * 5:\n    h = h * factor",
        ),
    ],
)
def test_rounding_hides_no_overflow(start, steps, monkeypatch):
    text = script(f"h = {start}.requires_grad_() * 1\n{steps}\nh.sum().backward()")
    assert run_plain(text)["h"].isinf().all()
    assert_recorded_alike(text, monkeypatch)
