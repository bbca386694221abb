"""Each leaf's gradient and update in the sampled iterations, whoever makes the update."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from explorer.capture import internals
from explorer.capture.graph.readings import Readings
from explorer.trace.graph import Leaf
from explorer.trace.norms import Norm, pack_norm, total_norm, unpack_norm

MAX_LEAVES = 5000
MAX_ELEMENTS = 4096  # copied of one tensor; the update of a larger one is an estimate


@dataclass(slots=True)
class _Samples:
    gradients: dict[int, float] = field(default_factory=dict)  # by iteration, as are the updates
    updates: dict[int, tuple[float, float]] = field(default_factory=dict)  # and the weights' norm
    iteration: int = -1  # the latest in which it was copied
    before: Tensor | None = None  # that copy, until the update has been measured


class LeafSamples:
    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self._samples: dict[int, _Samples] = {}
        self.awaiting: set[int] = set()  # the leaves whose update is yet to be measured

    def gradient(self, leaf: Leaf, tensor: Tensor, iteration: int, scale: Tensor | None) -> None:
        if leaf.id not in self._samples and len(self._samples) >= MAX_LEAVES:
            return
        samples = self._samples.setdefault(leaf.id, _Samples())
        if samples.iteration == iteration and leaf.id not in self.awaiting:
            return  # it has had its update, as a discriminator has when its generator is trained
        values = [self._readings.norm(tensor.grad), self._readings.value(scale)]
        self._readings.later(partial(_keep_gradient, samples, iteration), values)
        if samples.iteration != iteration:
            samples.iteration, samples.before = iteration, _some_of(tensor)
            self.awaiting.add(leaf.id)

    def update(self, leaf: Leaf, tensor: Tensor, unless_copied_in: int | None = None) -> None:
        """Measure how far an awaited leaf has moved since it was copied."""
        samples = self._samples[leaf.id]
        if samples.iteration == unless_copied_in:
            return
        self.awaiting.discard(leaf.id)
        before, samples.before, now = samples.before, None, _some_of(tensor)
        if before is None or now is None or before.shape != now.shape:
            return
        norms = [self._readings.norm(now.to(before.device) - before), self._readings.norm(before)]
        to_whole = math.sqrt(tensor.numel() / before.numel())
        self._readings.later(partial(_keep_update, samples, samples.iteration, to_whole), norms)

    def gradients(self, leaves: list[Leaf]) -> dict[int, Norm]:
        """Of these leaves taken as one vector, by iteration."""
        norms: dict[int, list[Norm]] = defaultdict(list)
        for samples in self._of(leaves):
            for iteration, norm in samples.gradients.items():
                norms[iteration].append(norm)
        return {iteration: total_norm(norms[iteration]) for iteration in sorted(norms)}

    def updates(self, leaves: list[Leaf]) -> dict[int, Norm]:
        """Against the weights, so there is none while those are all 0."""
        pairs: dict[int, list[tuple[float, float]]] = defaultdict(list)
        for samples in self._of(leaves):
            for iteration, pair in samples.updates.items():
                pairs[iteration].append(pair)
        ratios: dict[int, Norm] = {}
        for iteration in sorted(pairs):
            update, weights = (math.hypot(*norms) for norms in zip(*pairs[iteration], strict=True))
            if weights:
                ratios[iteration] = pack_norm(update / weights)
        return ratios

    def _of(self, leaves: list[Leaf]) -> list[_Samples]:
        return [self._samples[leaf.id] for leaf in leaves if leaf.id in self._samples]


def _some_of(tensor: Tensor) -> Tensor | None:
    """A copy of evenly spaced elements, which fall in every column."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        return None
    if internals.runs_own_kernels(tensor) or not tensor.numel():
        return None
    stride = math.ceil(tensor.numel() / MAX_ELEMENTS)
    while math.gcd(stride, tensor.numel()) > 1:
        stride += 1
    some = tensor.data.flatten()
    if stride > 1:
        some = some[::stride]
    return some.float() if some.element_size() < 4 else some.clone()


def _keep_gradient(samples: _Samples, iteration: int, values: list[float | None]) -> None:
    norm, scale = values
    if norm is not None:
        samples.gradients[iteration] = pack_norm(unpack_norm(norm) / (scale or 1))


def _keep_update(
    samples: _Samples, iteration: int, to_whole: float, norms: list[float | None]
) -> None:
    update, weights = norms
    if update is not None and weights is not None:
        samples.updates[iteration] = unpack_norm(update) * to_whole, unpack_norm(weights) * to_whole
