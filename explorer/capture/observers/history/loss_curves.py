"""Every loss of the run, in one curve of bounded length for each call of `backward` and model."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from explorer.capture import events
from explorer.capture.context import Context
from explorer.capture.graph.readings import Reading
from explorer.capture.loss_scales import LossScales
from explorer.capture.observer import Observer
from explorer.trace import Trace
from explorer.trace.graph import Backward, Leaf
from explorer.trace.sections.history import LossCurve, LossPoint, pooled

MAX_CURVES = 24
MAX_LEAVES = 5000  # of one curve
SINGLE_POINTS = 16  # the first losses are never pooled, since most of a fall may happen there
MAX_POINTS = SINGLE_POINTS + 400


@dataclass(slots=True)
class _LiveCurve:
    data: LossCurve
    leaves: dict[int, Leaf] = field(default_factory=dict)
    width: int = 1  # how many losses a point takes

    def add(self, iteration: int, values: list[float | None]) -> None:
        (loss,), data = values, self.data
        if loss is None:
            return
        data.last_iteration = iteration
        if math.isfinite(loss):
            data.ends_as = "finite"
            self._append(LossPoint(iteration, 1, 1, loss))
            return
        data.ends_as = "NaN" if math.isnan(loss) else "infinite"
        if data.first_non_finite is None:
            data.first_non_finite = data.count
        self._append(LossPoint(iteration, 1, 0, 0.0))

    def _append(self, point: LossPoint) -> None:
        points = self.data.points
        if len(points) == MAX_POINTS and points[-1].count == self.width:
            pairs = range(SINGLE_POINTS, MAX_POINTS, 2)
            points[SINGLE_POINTS:] = [pooled(points[at : at + 2]) for at in pairs]
            self.width *= 2
        if len(points) > SINGLE_POINTS and points[-1].count < self.width:
            points[-1] = _joined(points[-1], point)
        else:
            points.append(point)


def _joined(old: LossPoint, new: LossPoint) -> LossPoint:
    """As `pooled`, by a shorter way for one more ordinary loss. This runs for every pass."""
    if not (old.finite and new.finite) or max(abs(old.mean), abs(new.mean), old.spread) > 1e100:
        return pooled([old, new])
    finite, step = old.finite + 1, new.mean - old.mean
    spread = math.hypot(old.spread, step / math.sqrt(finite)) * math.sqrt(old.finite / finite)
    return LossPoint(old.iteration, old.count + 1, finite, old.mean + step / finite, spread)


class LossCurves(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._readings = context.graph.readings
        self._scales = context.shared(LossScales)
        self._curves: list[_LiveCurve] = []
        self._latest: dict[tuple[int, bool], _LiveCurve] = {}  # by stack, and by `accumulates`
        self._loss: Reading = None  # of the pass that is running
        self._reached: dict[int, Leaf] = {}
        # One line trains several models in turn. A light pass could not tell which.
        self._takes_turns = False
        context.levels.stay_full_while(lambda: self._takes_turns)

    def before_backward(self, start: events.BackwardStart) -> None:
        self._loss, self._reached = None, {}
        if start.backward.accumulates or not start.backward.create_graph:
            self._loss = self._readings.value(self._scales.unscaled_loss(start))

    def after_accumulation(self, accumulation: events.Accumulation) -> None:
        leaf = accumulation.leaf
        if leaf.is_parameter or leaf.held or leaf.name:  # not an input that is made each time
            self._reached[leaf.id] = leaf

    def after_backward(self, end: events.BackwardEnd) -> None:
        if self._loss is None or (curve := self._curve_of(end.backward)) is None:
            return
        if len(curve.leaves) < MAX_LEAVES:
            curve.leaves |= self._reached
        key = end.backward.stack, end.backward.accumulates
        previous, self._latest[key] = self._latest.get(key, curve), curve
        if previous is not curve and curve.data.points:
            self._takes_turns = True
        self._readings.later(partial(curve.add, end.backward.iteration), [self._loss])

    def on_light_passes(self, batch: events.LightPasses) -> None:
        for watched in batch.passes:
            curve = self._latest.get((watched.stack, watched.accumulates))
            if curve is not None and (watched.accumulates or not watched.create_graph):
                curve.add(watched.iteration, [watched.loss])

    def fill(self, trace: Trace) -> None:
        trace.history.losses = [
            replace(
                curve.data,
                points=list(curve.data.points),
                leaves=sorted(curve.leaves),
                updated=any(leaf.changed for leaf in curve.leaves.values()),
            )
            for curve in self._curves
            if curve.data.points
        ]

    def _curve_of(self, backward: Backward) -> _LiveCurve | None:
        """One line may train several models, as in a sweep. They share no leaf."""
        for curve in reversed(self._curves):
            if (curve.data.stack, curve.data.accumulates) != (backward.stack, backward.accumulates):
                continue
            if not (self._reached and curve.leaves):
                return curve
            if not curve.leaves.keys().isdisjoint(self._reached.keys()):
                return curve
        if len(self._curves) == MAX_CURVES:
            return None
        self._curves.append(_LiveCurve(LossCurve(backward.stack, backward.accumulates)))
        return self._curves[-1]
