"""The share of each activation's units that are dead or saturated, in sampled iterations."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from explorer.capture import events
from explorer.capture.context import Context
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.observer import Observer, for_ops
from explorer.capture.observers.shared.sampling import Sampling, rounded
from explorer.capture.tensors import has_real_values
from explorer.trace import Trace
from explorer.trace.graph import Module
from explorer.trace.sections.history import Activation

MAX_ACTIVATIONS = 300
MAX_CALLS = 16  # measured of one activation in one iteration, as in a loop over time
MIN_SAMPLES = 8  # with fewer, a healthy ReLU is often 0 for all of them
MAX_ELEMENTS = 2**18  # of one output that are checked for saturation
MARGIN = 0.01
MANY_ROWS = 0.4  # of a softmax. It is meant to grow sure, so it counts only if it starts so

_LAYERS = ("rnn_relu", "rnn_tanh", "lstm", "gru")
_RECURRENT = (*_LAYERS, *(f"{name}_cell" for name in _LAYERS))
_PLAIN = ("relu", "relu_", "relu6", "sigmoid", "sigmoid_", "tanh", "tanh_")
_CHANNELS_FIRST = ("Convolution", "BatchNorm", "GroupNorm", "Pool")


@dataclass(slots=True)
class _LiveActivation:
    data: Activation
    # The rest is about the iteration that is being measured.
    iteration: int = -1
    calls: int = 0
    samples: int = 0
    total: Tensor | None = None  # each unit's largest output, or the sum of the calls' shares


class Activations(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._sampling = context.shared(Sampling)
        self._found: dict[tuple[str, int, int | None, int | None], _LiveActivation] = {}
        self._unread: list[_LiveActivation] = []

    @for_ops(*_PLAIN, *_RECURRENT, "softmax")
    def on_op(self, op: events.Op) -> None:
        iteration = self._sampling.iteration()
        if iteration is None or not op.nodes:
            return
        live = self._find_or_add(op)
        if live is None or (live.iteration == iteration and live.calls == MAX_CALLS):
            return
        if _is_ordinary_softmax(live.data) or not _is_measurable(op.outputs[0]):
            return
        if live.iteration != iteration:
            live.iteration, live.calls, live.samples, live.total = iteration, 0, 0, None
        live.calls += 1
        if live.data.kind == "dead":
            _add_peaks(live, op)
        else:
            share = _saturated_share(op)
            live.total = share if live.total is None else live.total + share.to(live.total.device)
        if all(each is not live for each in self._unread):
            self._unread.append(live)

    def before_backward(self, start: events.BackwardStart) -> None:
        readings = self._graph.readings
        while self._unread:
            live = self._unread.pop()
            if (share := _share(live)) is not None:
                readings.later(partial(_keep, live.data, live.iteration), [readings.value(share)])

    def fill(self, trace: Trace) -> None:
        measured = (live.data for live in self._found.values() if live.data.shares)
        trace.history.activations = [each for each in measured if not _is_ordinary_softmax(each)]

    def _find_or_add(self, op: events.Op) -> _LiveActivation | None:
        """One `nn.ReLU` may serve several layers, so the layer before it tells its uses apart."""
        name, module = op.name.removesuffix("_"), self._graph.modules.running
        source = None if name in _RECURRENT else _source(op.nodes[-1])
        module_id, source_id = module.id if module else None, source.id if source else None
        key = name, op.site.stack, module_id, source_id
        has_room = len(self._found) < MAX_ACTIVATIONS
        if key not in self._found and has_room and _is_measurable(op.outputs[0]):
            kind: Literal["dead", "saturated"] = "dead" if "relu" in name else "saturated"
            named = source or module
            path = named.path if named else ""
            data = Activation(name, kind, op.site.stack, module_id, source_id, path)
            self._found[key] = _LiveActivation(data)
        return self._found.get(key)


def _is_ordinary_softmax(activation: Activation) -> bool:
    first = next(iter(activation.shares.values()), 1)
    return activation.op == "softmax" and first < MANY_ROWS


def _is_measurable(output: Tensor) -> bool:
    return has_real_values(output) and output.is_floating_point() and output.dim() > 0


def _source(node: LiveNode) -> Module | None:
    call = node.parents[0].call if node.parents else None
    return call.module.data if call else None


def _add_peaks(live: _LiveActivation, op: events.Op) -> None:
    """A unit is a channel after a convolution, and otherwise a place on the last axis."""
    output = torch.atleast_2d(op.outputs[0].detach())
    before = "".join(parent.data.name for parent in op.nodes[-1].parents)
    has_channels = output.dim() > 3 or any(name in before for name in _CHANNELS_FIRST)
    axis = 1 if has_channels else output.dim() - 1
    peaks = output.amax([dim for dim in range(output.dim()) if dim != axis])
    if live.total is None or (live.total.shape, live.total.device) != (peaks.shape, peaks.device):
        live.total, live.samples = peaks, 0
    else:
        live.total = torch.maximum(live.total, peaks)
    live.samples += output.numel() // len(peaks)


def _saturated_share(op: events.Op) -> Tensor:
    output = op.outputs[0].detach()
    if op.name == "softmax":  # each row sums to 1, so this is a share of the rows on any axis
        is_choice = output.amin() < MARGIN  # unlike a softmax of one element
        return (output > 1 - MARGIN).sum() / output.sum(dtype=torch.float32) * is_choice
    output = output[:: max(1, output.numel() // MAX_ELEMENTS)].float()
    if op.name.startswith("sigmoid"):
        return ((output - 0.5).abs() > 0.5 - MARGIN).float().mean()
    return (output.abs() > 1 - MARGIN).float().mean()


def _share(live: _LiveActivation) -> Tensor | None:
    if live.total is None:
        return None
    if live.data.kind == "saturated":
        return live.total / live.calls
    return (live.total == 0).float().mean() if live.samples >= MIN_SAMPLES else None


def _keep(activation: Activation, iteration: int, values: list[float | None]) -> None:
    if values[0] is not None and math.isfinite(values[0]):
        activation.shares[iteration] = rounded(values[0])
