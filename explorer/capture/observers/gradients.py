"""The gradients that reach each leaf's `.grad`, and those that `autograd.grad` returns."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial

from explorer.capture import events
from explorer.capture.context import Context
from explorer.capture.observer import Observer
from explorer.capture.observers.shared.trained_leaves import TrainedLeaves
from explorer.capture.phases import Phase
from explorer.trace.graph import Backward, Frame, Leaf
from explorer.trace.norms import Norm

MAX_POINTS = 250  # of one leaf's gradient history
_IN_STEP = (Phase.CLOSURE, Phase.OPTIMIZER)


class Gradients(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._readings = context.graph.readings
        self._trained = context.shared(TrainedLeaves)
        self._is_in_step = False
        self._unread: set[int] = set()  # leaves whose latest gradient no optimizer has read
        self._has_mixed_purposes = False
        self._library_lines: dict[int, set[Frame | None]] = {}  # that call backward, by stack
        self._has_seen_non_finite = False

    def before_backward(self, start: events.BackwardStart) -> None:
        """A gradient that was cleared with no step since was thrown away, with two exceptions."""
        phases = self.context.phases
        # An optimizer that calls a closure reads the gradients before the next call clears them.
        # One call may make several passes, each of which reaches only some leaves, or none.
        self._is_in_step = bool(phases.steps) and start.site.phase in _IN_STEP
        if phases.optimizer_read_gradients:
            self._unread.clear()
        phases.optimizer_read_gradients = False
        # Fates are counted by stack, so a library's passes for different purposes would be mixed.
        lines = self._library_lines.setdefault(start.site.stack, set())
        lines.add(start.site.library_frame)
        self._has_mixed_purposes = len(lines) > 1

    def before_accumulation(self, accumulation: events.Accumulation) -> None:
        if accumulation.tensor.is_leaf:
            use = partial(self._before_arrival, accumulation.leaf)
            self._readings.with_norm(accumulation.tensor.grad, use)

    def after_accumulation(self, accumulation: events.Accumulation) -> None:
        if accumulation.tensor.is_leaf:
            use = partial(self._after_arrival, accumulation.leaf, accumulation.backward)
            gradient = accumulation.tensor.grad
            accumulation.leaf.sparse = gradient is not None and gradient.is_sparse
            self._readings.with_norm(gradient, use)

    def after_backward(self, end: events.BackwardEnd) -> None:
        for gradient in end.returned:
            self._readings.with_norm(gradient, partial(self._keep_returned, end.backward))

    def on_light_passes(self, batch: events.LightPasses) -> None:
        self._trained.passed_lightly(each.stack for each in batch.passes)

    def referenced(self) -> Iterable[Leaf]:
        return self._trained.leaves.values()

    def _before_arrival(self, leaf: Leaf, norm: Norm) -> None:
        if not norm:
            was_read = self._is_in_step and leaf.id not in self._unread
            self._trained.cleared(leaf, was_used=was_read or self._has_mixed_purposes)

    def _after_arrival(self, leaf: Leaf, backward: Backward, norm: Norm) -> None:
        if norm is None:
            return
        leaf.arrivals += 1
        if leaf.held:
            self._unread.add(leaf.id)
        leaf.finite &= norm >= 0
        leaf.nonzero |= norm != 0
        self._keep_first_non_finite(norm)
        leaf.norms[self.context.graph.timeline.current.index] = norm
        if len(leaf.norms) > MAX_POINTS:
            leaf.norms = _thinned(leaf.norms)
        if leaf.name or leaf.is_parameter or leaf.arrivals > 1:
            self._trained.remember(leaf)
        self._trained.arrived(leaf, norm, backward.stack)

    def _keep_returned(self, backward: Backward, norm: Norm) -> None:
        backward.returned.append(norm)
        self._keep_first_non_finite(norm or 0)

    def _keep_first_non_finite(self, norm: float) -> None:
        if norm < 0 and not self._has_seen_non_finite:
            self._has_seen_non_finite = True
            self.context.graph.timeline.pin()


def _thinned(norms: dict[int, float]) -> dict[int, float]:
    last = max(norms)
    stride = 2 ** math.ceil(math.log2(2 * last / MAX_POINTS))
    return {index: norm for index, norm in norms.items() if index % stride == 0 or index == last}
