"""Finds the forward call that first made a NaN or an infinity, and follows it from there."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.linalg import vector_norm

from explorer.capture import events
from explorer.capture.context import Context
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.graph.readings import Reading
from explorer.capture.magnitudes import bound_of
from explorer.capture.non_finite_operands import NonFiniteOperands
from explorer.capture.observer import Observer, for_ops
from explorer.capture.observers.shared.sign_history import signs_behind
from explorer.capture.tensors import StorageFacts
from explorer.trace import Trace
from explorer.trace.graph import NonFinite
from explorer.trace.sections.non_finite import NonFiniteCalls

Operands = tuple[bool, float]  # whether all are finite, and the least element of the last
Written = list[tuple[Tensor, StorageFacts]]  # the results that have new values
_UNWRITTEN = frozenset({"empty", "empty_like", "new_empty", "empty_strided", "new"})
_EXPORTS = ("numpy", "__array__", "__dlpack__", "data_ptr", "untyped_storage")
_REDUCTIONS = (
    *("std", "var", "std_mean", "var_mean", "mean", "cross_entropy", "nll_loss", "l1_loss"),
    *("mse_loss", "smooth_l1_loss", "huber_loss"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits"),
)


class Finiteness(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._readings = context.graph.readings
        self._any_found = False
        storages = context.graph.storages
        self._operands = NonFiniteOperands(storages, partial(signs_behind, storages))
        self._reduced_many: set[int] = set()
        self._has_kept_a_loss = False

    @for_ops(*_REDUCTIONS, *_EXPORTS)
    def on_op(self, op: events.Op) -> None:
        if op.name in _EXPORTS:  # it can now be written to behind torch's back
            self.context.graph.storages.facts(op.inputs[0]).bound = math.inf
        elif op.inputs and op.outputs and op.inputs[0].numel() > op.outputs[0].numel():
            self._reduced_many.add(op.site.stack)

    def before_backward(self, start: events.BackwardStart) -> None:
        """A loss may be NaN in only a few iterations, and their gradients finite."""
        if not self._has_kept_a_loss and any(root.data.non_finite for root in start.roots):
            self._has_kept_a_loss = True
            self.context.graph.timeline.pin()

    def after_node(self, end: events.NodeEnd) -> None:
        if end.made_non_finite:
            self._operands.add_node(end.node.data.stack, end.node.data.op, end.grad_fn)

    def fill(self, trace: Trace) -> None:
        calls = list(self._operands.calls.values())
        trace.non_finite = NonFiniteCalls(calls, set(self._reduced_many))

    def on_data_flow(self, flow: events.DataFlow) -> None:
        if flow.name in _UNWRITTEN:
            return
        if (bound := bound_of(flow)) < math.inf:
            flow.results[0][1].bound = bound
            return
        written: Written = []
        on_cpu = True
        for result, storage, is_new in flow.results:
            if is_new or id(result) in map(id, flow.sources):
                written.append((result, storage))
                on_cpu = on_cpu and result.is_cpu
        if not on_cpu or not self._readings.at_once or self._readings.waiting:
            self._defer(flow, written)
            return
        known = flow.source_storages
        inherited = _first(known) if self._any_found else None
        for result, facts in written:
            bound = _measured_bound(result)
            if bound < math.inf or _is_finite(result):
                facts.non_finite = None
                if flow.call is not None and len(flow.results) == 1 and facts not in known:
                    facts.bound = bound
            else:
                self._any_found = True
                is_nan = bool(result.isnan().any())
                operands = partial(_operands, flow.sources, result)
                facts.non_finite = _origin(flow.name, flow.stack, is_nan, known, operands)
                inherited = facts.non_finite
                if (inherited.stack, inherited.op) == (flow.stack, flow.name):
                    self._operands.add_call(inherited.stack, flow.name, flow.sources, result)
        if inherited:
            _mark(flow.nodes, inherited)

    def _defer(self, flow: events.DataFlow, written: Written) -> None:
        """The operands will be gone when we learn of a NaN, so each storage is measured once."""
        name, stack, known, made = flow.name, flow.stack, flow.source_storages, flow.nodes
        extremes: list[Reading] = []
        starts = []  # of each operand's extremes
        for tensor, facts in zip(flow.sources, known, strict=True):
            starts.append(len(extremes))
            if written and not any(tensor is result for result, _ in written):
                facts.extremes = facts.extremes or _extremes(tensor)
                extremes += facts.extremes
        split, measured = len(extremes), []
        for result, facts in written:
            facts.extremes = _extremes(result)
            extremes += facts.extremes
            measured.append((facts, len(extremes) - len(facts.extremes), len(extremes)))

        def judge(read: list[float | None]) -> None:
            values = [value or 0.0 for value in read]
            lowest = values[split - 2] if split and math.isfinite(values[split - 2]) else 0.0
            operands = all(map(math.isfinite, values[:split])), lowest
            inherited = _first(known)
            for facts, start, end in measured:
                if all(map(math.isfinite, values[start:end])):
                    facts.non_finite = None
                else:
                    self._any_found, is_nan = True, math.isnan(values[start])
                    facts.non_finite = _origin(name, stack, is_nan, known, lambda: operands)
                    inherited = facts.non_finite
                    if (inherited.stack, inherited.op) == (stack, name):
                        ranges = (values[a:b] for a, b in itertools.pairwise([*starts, split]))
                        births = (each.born for each in known)
                        self._operands.add_ranges(stack, name, zip(ranges, births, strict=True))
            if inherited:
                _mark(made, inherited)

        self._readings.later(judge, extremes)


def _first(known: list[StorageFacts]) -> NonFinite | None:
    return next((facts.non_finite for facts in known if facts.non_finite), None)


def _mark(made: list[LiveNode], origin: NonFinite) -> None:
    for live in made:
        if live.leaf is None:
            live.data.non_finite = origin


def _origin(
    name: str, stack: int, is_nan: bool, known: list[StorageFacts], operands: Callable[[], Operands]
) -> NonFinite:
    origins = [facts.non_finite for facts in known if facts.non_finite]
    same = next((origin for origin in origins if origin.is_nan or not is_nan), None)
    if same is not None:
        return same
    all_finite, lowest = operands()
    filled = not known or "fill" in name or name in ("where", "__setitem__")
    in_data = not origins and (filled or not all_finite)
    return NonFinite(stack, name, is_nan, in_data, lowest, origins[0] if origins else None)


def _operands(inputs: list[Tensor], result: Tensor) -> Operands:
    others = [tensor for tensor in inputs if tensor is not result]
    real = [t.detach() for t in others if t.is_floating_point() and t.numel()]
    lowest = float(real[-1].nan_to_num(0, 0, 0).min()) if real else 0.0
    return all(map(_is_finite, others)), lowest


def _is_measurable(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    plain = tensor.layout is torch.strided and not tensor.is_meta and not tensor.is_nested
    return plain and (dtype.is_floating_point or dtype.is_complex)


def _measured_bound(tensor: Tensor) -> float:
    """Its norm, which is a cheap test but may overflow. If it is finite, so is the tensor."""
    if not _is_measurable(tensor):
        return math.inf
    try:
        norm: float = vector_norm(tensor.detach() if tensor.requires_grad else tensor).item()
    except RuntimeError:  # a dtype without arithmetic
        return math.inf
    return norm


def _is_finite(tensor: Tensor) -> bool:
    try:
        return not _is_measurable(tensor) or bool(tensor.detach().isfinite().all())
    except RuntimeError:
        return True


def _extremes(tensor: Tensor) -> tuple[Tensor, ...]:
    """The least and the greatest element, both NaN if any is. Empty if there are none."""
    if not _is_measurable(tensor) or not tensor.numel():
        return ()
    values = tensor.detach()
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    try:
        return tuple(values.aminmax())
    except RuntimeError:
        return ()
