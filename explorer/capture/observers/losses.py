"""The loss of each of the first backward passes, as it was before a `GradScaler` scaled it."""

from __future__ import annotations

from functools import partial

from torch.amp.grad_scaler import GradScaler

from explorer.capture import events
from explorer.capture.context import Context
from explorer.capture.loss_scales import LossScales
from explorer.capture.observer import Observer
from explorer.trace import Trace
from explorer.trace.norms import Norm, pack_norm

MAX_LOSSES = 1000


class Losses(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._norms: list[Norm] = []
        self._negative: set[int] = set()
        self._later: dict[int, Norm] = {}
        self._scales = context.shared(LossScales)

    def install(self) -> None:
        self.context.wrap((GradScaler, "scale"), self._scales.scale)

    def before_backward(self, start: events.BackwardStart) -> None:
        backward, readings = start.backward, self.context.graph.readings
        if backward.index < MAX_LOSSES:
            loss = self._scales.unscaled_loss(start)
            readings.with_norm(loss, self._norms.append)
            readings.later(self._keep_sign, [readings.value(loss)])
        elif self.context.levels.is_asked_for(backward.iteration) and len(self._later) < MAX_LOSSES:
            keep = partial(self._later.__setitem__, backward.index)
            readings.with_norm(self._scales.unscaled_loss(start), keep)

    def on_light_passes(self, batch: events.LightPasses) -> None:
        for watched in batch.passes:
            if watched.index < MAX_LOSSES:
                self._norms.append(None if watched.loss is None else pack_norm(abs(watched.loss)))
                self._keep_sign([watched.loss])

    def fill(self, trace: Trace) -> None:
        trace.training.losses = self._norms
        trace.training.later_losses = self._later
        trace.training.negative_losses = self._negative

    def _keep_sign(self, values: list[float | None]) -> None:
        if values[0] is not None and values[0] < 0:
            self._negative.add(len(self._norms) - 1)
