"""Where the data of the first iterations came from, even if that was before the loop."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy
import torch
from torch import Tensor

from explorer.capture import events, internals
from explorer.capture.replay.op_names import CASTS, LAYOUTS, RESHAPES
from explorer.capture.stacks import called_by_user
from explorer.capture.tensors import Storages
from explorer.trace.shapes import Shape, moved_axes

MAX_TENSORS = 20_000  # before the tape begins, and as many again on it
MAX_INDICES = 100_000
_GATHERS = frozenset({"cat", "pad_sequence", "index_select", "split", "chunk", "unbind"})


@dataclass(frozen=True)
class Reshape:
    stack: int
    before: Shape
    after: Shape


@dataclass(frozen=True)
class Origin:
    stack: int  # of the call that made these elements, or that sliced them out of others
    holds_windows: bool = False  # each sample has been cut out, and an index only picks some
    batch_axis: int | None = None  # along which a DataLoader or an index put samples together
    index: Tensor | None = None  # a copy of that index
    reshape: Reshape | None = None  # one on the way here that moved an axis
    triangle: int | None = None  # the stack of the `triu` or `tril` that it was computed from


def key_of(tensor: Tensor, storages: Storages) -> Hashable:
    """Knows a tensor again without holding it. An id may be used again, but not with the rest."""
    layout = tensor.storage_offset(), *tensor.shape, *tensor.stride()
    return id(tensor), storages.facts(tensor).id, *layout


def is_plain(tensor: Tensor) -> bool:
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    return not (tensor.is_nested or tensor.is_meta or tensor.is_quantized)


class Origins:
    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._known: dict[Hashable, Origin] = {}
        self._room = MAX_TENSORS

    def make_room(self) -> None:
        self._room = MAX_TENSORS

    def of(self, tensor: Tensor) -> Origin | None:
        if known := self._known.get(key_of(tensor, self._storages)):
            return known
        born = self._storages.facts(tensor).born
        return Origin(born.stack) if born else None

    def note(self, op: events.Op) -> None:
        """For a call that made no node."""
        if self._room <= 0 or not op.outputs:
            return
        outputs = op.outputs[: self._room]
        if all(map(is_plain, (*op.inputs[:3], *outputs))):
            origin = self._derived(op)
            self._room -= len(outputs)
            for output in outputs:
                self._known[key_of(output, self._storages)] = origin

    def _derived(self, op: events.Op) -> Origin:
        here = op.site.stack
        if op.name in ("triu", "tril", "triu_", "tril_"):
            return Origin(here, triangle=here)
        origins = [self.of(each) or Origin(here) for each in op.inputs[:3]]
        if not origins:
            return Origin(here)
        first, before, after = origins[0], tuple(op.inputs[0].shape), tuple(op.outputs[0].shape)
        if op.name in CASTS:
            return first
        unbatched = replace(first, batch_axis=None, index=None)
        if op.name in RESHAPES and moved_axes(before, after):
            return replace(unbatched, reshape=Reshape(here, before, after))
        if op.name in LAYOUTS:
            return first if first.batch_axis == 0 and before[:1] == after[:1] else unbatched
        if op.name == "__getitem__":
            return _indexed(first, op)
        if op.name == "stack" and internals.is_collating():
            return replace(unbatched, batch_axis=0)
        if op.name in ("stack", "unfold"):
            return replace(unbatched, holds_windows=True)
        if op.name in _GATHERS:
            return unbatched
        triangles = (each.triangle for each in origins if each.triangle is not None)
        reshape = first.reshape if before == after else None
        return Origin(here, reshape=reshape, triangle=next(triangles, None))


def _indexed(source: Origin, op: events.Op) -> Origin:
    index = op.args[1] if type(op.args[1]) is tuple else (op.args[1],)
    origin = source
    if within := [each for each in index[1:] if _cuts(each)]:
        is_feature = all(type(each) is int and each >= 0 for each in within)
        origin = replace(source, stack=op.site.stack, holds_windows=not is_feature)
    elif not source.holds_windows and called_by_user():
        origin = replace(source, stack=op.site.stack)
    for axis, each in enumerate(index):
        if type(each) is not slice:
            if (drawn := _as_index(each)) is not None:
                return replace(origin, batch_axis=axis, index=drawn)
            break
    if source.batch_axis == 0 and index and type(index[0]) is slice:
        return origin
    return replace(origin, batch_axis=None, index=None)


def _cuts(part: Any) -> bool:
    return type(part) is int or (type(part) is slice and part != slice(None))


def _as_index(part: Any) -> Tensor | None:
    if type(part) is list and 1 < len(part) <= MAX_INDICES and all(type(i) is int for i in part):
        return torch.tensor(part, device="cpu")
    if type(part) is numpy.ndarray and part.dtype.kind == "i":
        part = torch.tensor(part.copy(), device="cpu")
    if type(part) is Tensor and part.dtype == torch.int64 and part.dim() == 1:
        return part.clone() if len(part) <= MAX_INDICES else None
    return None
