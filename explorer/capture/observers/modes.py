"""Notes where dropout and BatchNorm run in which mode, and whether training goes through them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from explorer.capture import events
from explorer.capture.context import Context
from explorer.capture.graph.modules import LiveCall
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.mode_calls import MODE_OPS, ModeCall, mode_call, running_statistics
from explorer.capture.observer import Observer, for_ops
from explorer.capture.phases import Phase
from explorer.trace import Trace
from explorer.trace.sections.modes import ActiveLayer, IdleLayer, Layer, Reason

MAX_PLACES = 2000
MAX_INPUTS = 256  # of one place between two backward passes, which are compared with each other
MIN_REPEATS = 3  # of each input
MAX_SHIFTS = 4  # measured at one place between two backward passes


@dataclass
class _Place:
    layer: Layer
    is_active: bool
    reason: Reason
    is_model_in_eval: bool
    set_at: int | None
    node: LiveNode | None  # of its first call
    passes: int = -1  # that had begun at its latest call
    calls: int = 0  # since the latest backward pass
    inputs: list[float | None] = field(default_factory=list)  # their norms, since then too
    is_tiled: bool = False
    has_no_statistics: bool = False
    follows_evaluation: bool = False
    shifts: list[float | None] = field(default_factory=list)

    @property
    def trains(self) -> bool:
        return self.node is not None and self.node.data.first_pass is not None


class LayerModes(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._places: dict[tuple[int, int | None, bool, bool], _Place] = {}
        # By the stack of an `eval()`. None stands for a Transformer's fast path.
        self._first_in_eval: dict[int | None, _Place | None] = {}
        self._model_call = -1  # the latest whose input was noted

    @for_ops(*MODE_OPS)
    def on_op(self, op: events.Op) -> None:
        call, has_grad = mode_call(op), torch.is_grad_enabled()
        if call is None:
            return
        running = self._graph.modules.current
        key = op.site.stack, running.data.module if running else None, call.training, has_grad
        place = self._places.get(key)
        if place is None:
            # With gradients on and no node, as in a frozen part, the pass's purpose is unknown.
            nodes = self._graph.of(op.outputs[:1])
            if (has_grad and not nodes) or len(self._places) >= MAX_PLACES:
                return
            if op.site.phase in (Phase.CHECKPOINT, Phase.RECOMPUTATION):
                return
            place = self._places[key] = self._new_place(op, call, nodes if has_grad else [])
        self._count(place.layer)
        self.context.levels.on_repeat(key, partial(self._repeated, place))
        if place.is_active and not place.trains:
            self._measure(op, place)

    def on_fast_path(self, call: events.ModuleCall) -> None:
        self._first_in_eval.setdefault(self._graph.modules.mode_set_at, None)

    def referenced(self) -> list[LiveNode]:
        trained = [self._trained_twin(place) for place in self._active_at_inference()]
        places = [*filter(None, trained), *self._idle_in_training()]
        return [place.node for place in places if place.node]

    def fill(self, trace: Trace) -> None:
        modes = trace.modes
        modes.has_layers = bool(self._places)
        modes.active_at_inference = list(map(self._active_layer, self._active_at_inference()))
        modes.idle_in_training = [
            IdleLayer(
                place.layer,
                place.node.data.id,
                place.set_at,
                place.follows_evaluation,
                self._trained_twin(place) is not None,
                place.has_no_statistics,
            )
            for place in self._idle_in_training()
            if place.node
        ]

    def _count(self, layer: Layer) -> None:
        iteration = self._graph.timeline.current.index
        if iteration != layer.last_iteration:
            layer.last_iteration, layer.iterations = iteration, layer.iterations + 1

    def _repeated(self, place: _Place, _: events.Op | None) -> None:
        """What was last measured there still stands."""
        self._count(place.layer)
        if place.passes >= 0:
            place.passes = self._graph.passes

    def _new_place(self, op: events.Op, call: ModeCall, nodes: list[LiveNode]) -> _Place:
        modules, iteration = self._graph.modules, self._graph.timeline.current.index
        running = modules.current
        outermost = _outermost(running)
        model, called = None, op.site.stack
        if outermost is not None:
            model, called = outermost.module.data, outermost.data.stack
        layer = Layer(call.kind, op.name, op.site.stack, modules.running, model, called, call.p)
        layer.first_iteration = layer.last_iteration = iteration
        set_at, node = modules.mode_set_at, nodes[0] if nodes else None
        is_model_in_eval = outermost is not None and not _is_training(outermost)
        place = _Place(layer, call.training, _reason(running), is_model_in_eval, set_at, node)
        if not call.training:
            place.follows_evaluation = self._has_evaluated(set_at, called)
            self._first_in_eval.setdefault(set_at, place)
            if nodes and (statistics := running_statistics(op)):
                place.has_no_statistics = not statistics[0].any()
        return place

    def _has_evaluated(self, set_at: int | None, called: int) -> bool:
        """Whether the first pass after an `eval()` was an evaluation, and not this pass."""
        if set_at not in self._first_in_eval:
            return False
        first = self._first_in_eval[set_at]
        if first is None or first.node is None:
            return True
        return first.layer.called != called and not first.trains

    def _measure(self, op: events.Op, place: _Place) -> None:
        """Only deferred readings, apart from one look at the rows of a place's first call."""
        graph, data = self._graph, op.inputs[0].detach()
        is_first = place.passes < 0
        if place.passes != graph.passes:
            place.passes, place.calls, place.inputs, place.shifts = graph.passes, 0, [], []
        place.calls += 1
        if not graph.passes or data.layout != torch.strided or data.is_nested or data.is_meta:
            return
        outermost = _outermost(graph.modules.current)
        if outermost is None or outermost.data.id != self._model_call:
            self._model_call = outermost.data.id if outermost else -1
            if place.calls <= MAX_INPUTS:
                graph.readings.later(place.inputs.extend, [graph.readings.norm(data)])
            if is_first:
                place.is_tiled = _has_repeated_rows(data)
        is_due = place.layer.iterations < 16 or place.layer.iterations % 16 == 0
        statistics = running_statistics(op)
        if statistics and place.calls <= MAX_SHIFTS and is_due:
            shift = _shift(data, *statistics)
            graph.readings.later(place.shifts.extend, [graph.readings.value(shift)])

    def _active_at_inference(self) -> list[_Place]:
        places = self._places.values()
        return [
            place for place in places if place.is_active and place.passes > 0 and not place.trains
        ]

    def _idle_in_training(self) -> list[_Place]:
        places = self._places.values()
        return [
            each for each in places if each.trains and each.is_model_in_eval and not each.is_active
        ]

    def _trained_twin(self, place: _Place) -> _Place | None:
        """The same layer, where it is trained in training mode."""
        for other in self._places.values():
            if other.is_active and other.layer.module is place.layer.module and other.trains:
                return other
        return None

    def _active_layer(self, place: _Place) -> ActiveLayer:
        twin = self._trained_twin(place)
        repeats = len(place.inputs) >= MIN_REPEATS * max(len(set(place.inputs)), 1)
        return ActiveLayer(
            place.layer,
            place.reason,
            after_training=place.passes == self._graph.passes,
            repeats_inputs=repeats or place.is_tiled,
            shift=max((shift for shift in place.shifts if shift and shift < 1e6), default=0),
            trained_from=twin.layer.called if twin else None,
            node=twin.node.data.id if twin and twin.node else None,
        )


def _outermost(call: LiveCall | None) -> LiveCall | None:
    while call is not None and call.parent is not None:
        call = call.parent
    return call


def _is_training(call: LiveCall) -> bool:
    module = call.module.alive()
    return module is not None and module.training


def _reason(running: LiveCall | None) -> Reason:
    outermost = _outermost(running)
    if running is None or outermost is None or not _is_training(running):
        return "argument"
    if _is_training(outermost):
        return "model"
    return "unreached" if running.module.mode_set_at is None else "chosen"


def _has_repeated_rows(data: Tensor) -> bool:
    """Whether the batch is a few rows, each tiled equally often."""
    if data.dim() < 2 or not data.numel():
        return False
    counts = Counter(f"{each:.5g}" for each in data.flatten(1).abs().float().sum(1).tolist())
    return len(set(counts.values())) == 1 and min(counts.values()) >= MIN_REPEATS


def _shift(data: Tensor, running_mean: Tensor, running_variance: Tensor) -> Tensor:
    """The typical distance of a channel's mean and spread from its running ones, in its spread."""
    axes = [axis for axis in range(data.dim()) if axis != 1]
    variance, mean = torch.var_mean(data.float(), axes, correction=0)
    distances = (mean - running_mean) ** 2 + (variance.sqrt() - running_variance.sqrt()) ** 2
    return (distances / (running_variance + 1e-5)).mean().sqrt()
