"""Values and gradients: what is kept, its bounds, and that keeping it changes nothing."""

import gzip
import math
import warnings
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from helpers import ROOT, run_plain, run_recorded, script, viewed
from msgspec.structs import replace
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import explorer
from explorer.capture.graph.readings import Readings
from explorer.capture.observers import values as observer
from explorer.capture.recorder import Recorder
from explorer.capture.values.copies import copy_of
from explorer.reporters import saved
from explorer.trace.graph import TensorInfo
from explorer.trace.sections.values import MAX_CELLS, Summary, TensorValues
from explorer.trace.validation import check_trace
from explorer.view.scene.figures import cells_of, figure_of
from explorer.view.viewer import Viewer

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.int64]


def value_of(trace, name):
    (number,) = [node.id for node in trace.nodes.values() if node.name == name]
    return cells_of(trace.values.tensors[trace.values.results[number][0]]).tolist()


def with_numbers(trace, numbers):
    return {trace.nodes[number].name for number in numbers}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (129,), (40, 1, 7), (3, 200, 1)])
def test_a_copy_has_the_tensors_own_numbers(dtype, shape):
    seeded = torch.Generator().manual_seed(0)
    tensor = torch.randint(-4, 5, shape[::-1], generator=seeded).to(dtype)
    tensor = tensor.permute(list(reversed(range(len(shape)))))  # so that it is not contiguous
    values = copy_of(tensor, may_look=True).read()
    assert values == copy_of(tensor, may_look=False).read()
    assert values == copy_of(tensor, may_look=False, whole=True).read()
    values.validate()
    figure_of(values)
    if tensor.numel() <= MAX_CELLS:
        assert cells_of(values).tolist() == tensor.tolist()
    else:
        real = tensor.abs() if tensor.is_complex() else tensor
        assert values.summary == Summary(real.min().item(), 4, (tensor == 0).sum().item())
        assert cells_of(values)[0, 0] == tensor.flatten()[0].item()


@pytest.mark.parametrize("may_look", [True, False])
def test_a_summary_keeps_what_is_not_finite_apart(may_look):
    tensor = torch.arange(-5.0, 995).view(10, 100)
    tensor[9, 99], tensor[3, 51], tensor[0, 1] = math.nan, -math.inf, math.inf
    values = copy_of(tensor, may_look).read()
    assert values.summary == Summary(-5, 993, 1, 1, 2, 1)
    cells = cells_of(values)
    assert np.argwhere(~np.isfinite(cells)).tolist() == [[0, 0], [3, 8], [7, 15]]
    assert str(cells[~np.isfinite(cells)].tolist()) == "[inf, -inf, nan]"
    assert copy_of(tensor * math.nan, may_look).read().summary == Summary(0, 0, 0, 1000, 0, 0)


def test_a_later_write_does_not_reach_a_copy():
    text = """
    w = nn.Parameter(torch.tensor([1.0, -2.0]))
    h = w * 3
    h.relu_().sum().backward()
    torch.optim.SGD([w], lr=1).step()
    w.grad.zero_()
    """
    trace = run_recorded(script(text))[1]
    assert (value_of(trace, "MulBackward0"), value_of(trace, "ReluBackward0")) == ([3, -6], [3, 0])
    (leaf,) = trace.values.leaves[0].values()
    (grad,) = [run.grad["after"] for run in trace.values.runs[0].values() if run.grad]
    assert [cells_of(trace.values.tensors[each]).tolist() for each in (leaf, grad)] == [
        [1, -2],
        [3, 0],
    ]


class Counted(torch.Tensor):
    calls = 0

    @classmethod
    def __torch_function__(cls, *args, **kwargs):
        Counted.calls += 1
        return super().__torch_function__(*args, **kwargs)


def unusual(kind):
    """Returns what the program could notice."""
    w, calls = torch.ones(2, 2, requires_grad=True), []
    Counted.calls = 0
    if kind == "meta":
        torch.ones(2, device="meta", requires_grad=True).exp().sum().backward()
    elif kind == "sparse":
        nn.functional.embedding(torch.tensor([1]), w, sparse=True).to_sparse().sum().backward()
    elif kind == "nested":
        torch.nested.as_nested_tensor([w[0], w[1, :1]]).relu().to_padded_tensor(0).sum().backward()
    elif kind == "batched":
        w.grad = torch.autograd.grad(w.exp(), w, torch.ones(3, 2, 2), is_grads_batched=True)[0][0]
    elif kind == "functorch":
        torch.func.vmap(torch.func.grad(lambda x: x.sin().sum()))(w).sum().backward()
    elif kind == "subclass":
        (w.as_subclass(Counted) * w).tanh().sum().backward()
    elif kind == "wrapper":
        (TwoTensor(torch.ones(2), torch.ones(2)).requires_grad_() * 2).exp().sum().backward()
    elif kind == "complex":
        (w * 1j).conj().exp().abs().sum().backward()
    elif kind == "checkpoint":
        checkpoint(
            lambda x: calls.append(1) or x.exp().sin(), w, use_reentrant=False
        ).sum().backward()
    elif kind == "selective checkpoint":
        saving = partial(create_selective_checkpoint_contexts, [torch.ops.aten._to_copy.default])
        checkpoint(
            lambda x: (x * 2).double().sin(), w, use_reentrant=False, context_fn=saving
        ).sum().backward()
    elif kind == "saving hooks":
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: calls.append(1) or x):
            loss = w.sin().sum()
        loss.backward()
    elif kind == "second order":
        (first,) = torch.autograd.grad(nn.functional.dropout(w).pow(3).sum(), w, create_graph=True)
        first.sum().backward()
    return str(w.grad), len(calls), Counted.calls, torch.rand(1).item()


KINDS = "meta,sparse,nested,batched,functorch,subclass,wrapper,complex,checkpoint,saving hooks"


@pytest.mark.parametrize("kind", [*KINDS.split(","), "selective checkpoint", "second order"])
def test_values_change_nothing_in_an_unusual_program(kind):
    def outcome(values):
        torch.manual_seed(0)
        with warnings.catch_warnings(record=True) as warned, Recorder(values=values) as recorder:
            warnings.simplefilter("always")
            noticed = unusual(kind)
        trace = recorder.trace()
        check_trace(trace)
        messages = [str(each.message) for each in warned if "prototype" not in str(each.message)]
        return noticed, messages, trace.remarks

    assert outcome(True) == outcome(False)


def test_no_tensor_or_storage_is_kept_alive_or_pinned():
    with Recorder():
        w = torch.ones(300, requires_grad=True)
        h = w[:2].exp()
        h.sum().backward()
        alive = [weakref.ref(each.untyped_storage()) for each in (w, w.grad, h)]
        h.detach().untyped_storage().resize_(64)  # `numpy()` would have forbidden it
        del w, h
        assert [each() for each in alive] == [None] * 3


def test_a_gpu_is_not_waited_for_until_the_trace_is_made(monkeypatch):
    text = script("nn.Linear(30, 30)(torch.ones(9, 30)).relu().log().sum().backward()")
    at_once = run_recorded(text)[1].values
    monkeypatch.setattr(Readings, "at_once", False)
    with Recorder() as recorder, monkeypatch.context() as patch:
        for name in ("item", "numpy", "__bool__", "__float__"):
            patch.setattr(torch.Tensor, name, lambda *_, **__: pytest.fail("it waited"))
        run_plain(text)
    assert recorder.trace().values == at_once


LONG = """
cell = nn.RNNCell(2, 2)
h = None
for _ in range(12):
    h = cell(torch.ones(1, 2), h)
"""


@pytest.fixture
def lower_bounds(monkeypatch):
    for name, bound in {"SMALL_GRAPH": 20, "CALLS_PER_MODULE": 5, "RUN_COPIES": 50}.items():
        monkeypatch.setattr(observer, name, bound)


@pytest.mark.usefixtures("lower_bounds")
def test_a_large_graph_keeps_module_results_leaves_and_the_loss():
    trace = run_recorded(script(LONG, "h.exp().sum().backward()"))[1]
    assert trace.values.detail == {0: "modules"}
    assert len(trace.values.results) == 5 + 1
    assert with_numbers(trace, trace.values.results) == {"TanhBackward0", "SumBackward0"}
    assert len(trace.values.runs[0]) == 5 + 1 + len(trace.values.leaves[0]) == 10


@pytest.mark.usefixtures("lower_bounds")
@pytest.mark.parametrize(
    ("fault", "node"),
    [
        ("(h * 0).sqrt().sum().backward()", "SqrtBackward0"),
        (
            "y = h.exp()\nloss = y.sum()\ny.add_(1)\ntry: loss.backward()\nexcept: pass",
            "ExpBackward0",
        ),
    ],
)
def test_a_fault_in_a_large_graph_has_numbers_except_in_an_exercise(fault, node):
    viewer = viewed(script(LONG, fault))[1]
    trace = viewer.report.trace
    (run,) = [run for n, run in trace.values.runs[0].items() if trace.nodes[n].name == node]
    assert cells_of(trace.values.tensors[run.received[0]]).tolist() == [[1, 1]]
    assert list(run.saved) == ["result"]
    assert node not in with_numbers(trace, viewer.concealed.report.trace.values.runs[0])


@pytest.mark.usefixtures("lower_bounds")
def test_a_long_run_comes_to_keep_only_its_loss_small_leaves_and_a_first_nan():
    text = """
    w = torch.ones([], requires_grad=True)
    for step in range(30):
        (w * (28.5 - step)).log().neg().backward()
    """
    trace = run_recorded(script(text))[1]
    assert list(trace.values.detail.values()) == ["nodes"] * 3 + ["late"] * 3
    assert all(trace.values.leaves.values())
    assert [len(runs) for runs in trace.values.runs.values()] == [4, 4, 4, 2, 2, 2]
    kept = [set(each.nodes) & trace.values.results.keys() for each in trace.iterations]
    assert with_numbers(trace, kept[-2]) == {"NegBackward0"}
    assert with_numbers(trace, kept[-1]) == {"MulBackward0", "LogBackward0", "NegBackward0"}


@pytest.mark.usefixtures("lower_bounds")
@pytest.mark.parametrize(("ending", "opening"), [("", 2), ("w.exp().backward()", 30)])
def test_a_long_run_opens_on_an_iteration_with_values_if_its_graph_is_the_same(ending, opening):
    text = """
    w = torch.ones([], requires_grad=True)
    for step in range(30):
        (w * step).sin().backward()
    """
    assert viewed(script(text, ending))[1].opening.index == opening


@pytest.mark.parametrize(
    ("tensor", "complaint"),
    [
        (TensorValues(TensorInfo((2,), "float32"), bytes(4)), "do not fit"),
        (TensorValues(TensorInfo((10**6,), "float32"), bytes(4 * 10**6)), "do not fit"),
        (TensorValues(TensorInfo((-1, -1), "float32"), bytes(4)), "impossible shape"),
        (TensorValues(TensorInfo((0, 2**62, 2**62), "float32"), b""), "impossible shape"),
        (TensorValues(TensorInfo((1,) * 99, "float32"), bytes(4)), "impossible shape"),
        (TensorValues(TensorInfo((200,), "float32"), bytes(128), Summary(0, 1, 201)), "add up"),
        (None, "a tensor that it does not hold"),
    ],
)
def test_forged_values_are_refused(tensor, complaint):
    trace = run_recorded(script("torch.ones(2, requires_grad=True).sum().backward()"))[1]
    check_trace(trace)
    trace.values = replace(trace.values, tensors=[tensor] * 9 if tensor else [])
    with pytest.raises(ValueError, match=complaint):
        check_trace(trace)


@pytest.mark.parametrize("values", [True, False])
def test_what_is_saved_holds_elements_only_if_values_are_kept(values, tmp_path):
    secret = -float(0x1E23)  # a trace holds this file, so its digits are not spelled out
    with explorer.record(values=values) as run:
        w = torch.full([2], secret, requires_grad=True)
        ((w * w * 1j).imag.sum() + w.sqrt().sum()).backward()
    run.save(tmp_path / "run.trace")
    data = (tmp_path / "run.trace").read_bytes()
    trace = saved.loads(data).trace
    found = [bool(trace.values.tensors), bool(trace.passes[0].complex_samples)]
    found += [b"%d" % secret in gzip.decompress(data), f"{secret:g}" in run._repr_html_()]
    assert found == [values] * 4
    assert run.findings[0].rule == "nan-gradient"


@pytest.mark.parametrize("name", ["v1-gru-inplace", "v2-kept-losses"])
def test_an_older_trace_opens_without_values(name):
    report = saved.loads((ROOT / "tests" / "fixtures" / f"{name}.trace").read_bytes())
    boxes = Viewer(report).scene().boxes
    assert boxes
    assert not any(box.values or box.card.workings for box in boxes)


def test_the_format_of_values_stays_as_it_was_saved():
    report = saved.loads((ROOT / "tests" / "fixtures" / "v2-values.trace").read_bytes())
    assert value_of(report.trace, "SumBackward0") == 0
    summaries = {each.summary for each in report.trace.values.tensors}
    assert {Summary(-2, -2, 0), Summary(0, 0, 0, infinities=200)} <= summaries
