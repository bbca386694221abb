"""Copies the nearest calls behind a tensor to plain data, with signs in place of values."""

from __future__ import annotations

from torch import Tensor

from explorer.capture.observers.shared.step_log import LiveStep
from explorer.capture.tensors import Storages
from explorer.trace.sections.non_finite import SignStep

MAX_STEPS = 64


def signs_behind(storages: Storages, tensor: Tensor) -> list[SignStep]:
    """A tree, breadth first: a tensor that was used twice is listed twice."""
    storage = storages.facts(tensor)
    own = storage.step_of(tensor)
    live: list[LiveStep] = [own] if own else []
    copied = []
    for step in live:  # it grows meanwhile
        sources = None
        if step.sources is not None and len(live) + len(step.sources) <= MAX_STEPS:
            sources = list(range(len(live), len(live) + len(step.sources)))
            live += step.sources
        low = step.range.low if step.range else None
        sign = None if low is None else (low > 0) - (low < 0)
        copied.append(SignStep(step.op, step.stack, sources, sign, step.node is not None))
    return copied
