"""Facts about tensors, kept on their storages.

An attribute on a tensor would be pickled with it, and a weak reference to a tensor breaks
`swap_tensors`. A storage has neither problem, and views of one tensor share it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor
from torch.nn import Parameter

from explorer.capture import internals
from explorer.capture.internals import GradFn
from explorer.trace.graph import Birth, Leaf, NonFinite, Saved, TensorInfo
from explorer.trace.sections.failures import Write

MAX_WRITES = 64  # kept for each storage; repeats from one place count once
MAX_LISTED = 128  # items of nested lists that are searched for a tensor; more are data
_CONTAINERS = (tuple, list)
_NUMBERS = (int, float)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, _CONTAINERS) and value and not isinstance(value[0], _NUMBERS):
            found += tensors_in(value)
    return found


def tracked_among_numbers(data: Any) -> list[Tensor]:
    """The tensors that require grad in `[0, t]`, where `tensors_in` stops at the number."""
    found, pending = [], [data]
    for value in pending:
        if isinstance(value, Tensor) and value.requires_grad:
            found.append(value)
        elif isinstance(value, _CONTAINERS) and len(pending) + len(value) <= MAX_LISTED:
            pending += value
    return found


def grad_fns(tensors: Iterable[Tensor | None]) -> list[GradFn]:
    found = []
    for tensor in tensors:
        try:
            if tensor is not None and (grad_fn := tensor.grad_fn) is not None:
                found.append(grad_fn)
        except RuntimeError:  # a view made under no_grad whose base has since been written
            continue
    return found


def storage_of(tensor: Tensor) -> Any:
    try:
        return tensor.untyped_storage()
    except (RuntimeError, ValueError):  # sparse, wrapped and uninitialised tensors have none
        return None


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class StorageFacts(Struct, eq=False, gc=False):
    id: int
    owner: object
    writes: tuple[Write, ...] = ()
    leaves: dict[int, Leaf] = {}
    born: Birth | None = None
    dtype_born: Birth | None = None
    cuts: tuple[int, ...] = ()  # these apply to its tensors that do not require grad
    non_finite: NonFinite | None = None
    extremes: tuple[Tensor, ...] = ()  # of its values, if they are on a GPU and have been measured
    # In an RNN's flat buffer each weight has facts of its own: its offsets, and those.
    parts: tuple[tuple[range, StorageFacts], ...] = ()
    step: Any = None  # the `LiveStep` that made it, or last wrote to it
    views: dict[int, Any] | None = None  # those that made its views, by their ids
    bound: float = math.inf  # on the size of its elements, if that is known

    def step_of(self, tensor: Tensor) -> Any:
        return self.step if self.views is None else self.views.get(id(tensor), self.step)

    def forget_values(self, was_written: bool) -> None:
        """After a light stretch. A write through `.data` leaves no sign, so no measure holds."""
        self.extremes, self.bound = (), math.inf
        if was_written and not self.leaves:  # a parameter's updates are no part of its past
            self.step = self.views = None

    def add(self, write: Write) -> None:
        self.extremes, self.bound = (), math.inf
        last = self.writes[-1] if self.writes else None
        same_place = last and last.stack == write.stack and last.module is write.module
        if last and same_place and last.versions[1] == write.versions[0]:
            last.versions = (last.versions[0], write.versions[1])
            last.before_node = write.before_node
        else:
            self.writes = (*self.writes[1 - MAX_WRITES :], write)


def _part(buffer: StorageFacts, tensor: Tensor) -> StorageFacts:
    offset = tensor.storage_offset()
    return next((part for offsets, part in buffer.parts if offset in offsets), buffer)


class Storages:
    """One recording's view of storages and leaf tensors."""

    def __init__(self) -> None:
        self._owner = object()
        self._storage_count = 0
        self.leaf_count = 0

    def facts(self, tensor: Tensor) -> StorageFacts:
        try:  # this runs for every operand, and most storages are known
            storage = tensor.untyped_storage()
        except (RuntimeError, ValueError):
            return self._of_storage(None)
        facts: StorageFacts | None = getattr(storage, "_explorer_facts", None)
        if facts is None or facts.owner is not self._owner:
            return self._new_facts(storage)
        return _part(facts, tensor) if facts.parts else facts

    def rehouse(self, homes: Iterable[tuple[Tensor, StorageFacts]]) -> None:
        """Each tensor had these facts before it was moved, perhaps into a storage with others."""
        for tensor, before in homes:
            if self.facts(tensor) is not before:
                buffer, start = self._of_storage(storage_of(tensor)), tensor.storage_offset()
                buffer.parts += ((range(start, start + tensor.numel()), before),)

    def saved(self, name: str, tensor: Tensor, info: TensorInfo | None = None) -> Saved:
        """With `info`, what was saved is that view of the tensor."""
        number, base = self.facts(tensor).id, internals.base(tensor)
        size = 0 if number < 0 else tensor.untyped_storage().nbytes()
        of_parameter = type(base) is not Tensor and issubclass(type(base), Parameter)
        info = internals.info(tensor) if info is None else info
        return Saved(name, info, number, internals.version(tensor), size, of_parameter)

    def reserve(self, count: int) -> int:
        """The first of `count` new numbers, for storages that the program cannot reach."""
        self._storage_count += count
        return self._storage_count - count

    def claim(self, tensor: Tensor, number: int) -> None:
        """Give a storage the number that was reserved for it, unless it has one."""
        storage = storage_of(tensor)
        if storage is not None and not hasattr(storage, "_explorer_facts"):
            storage._explorer_facts = StorageFacts(number, self._owner)

    def _of_storage(self, storage: Any) -> StorageFacts:
        if storage is None:
            return StorageFacts(-1, self._owner)
        facts: StorageFacts | None = getattr(storage, "_explorer_facts", None)
        if facts is None or facts.owner is not self._owner:
            return self._new_facts(storage)
        return facts

    def _new_facts(self, storage: Any) -> StorageFacts:
        facts = storage._explorer_facts = StorageFacts(self._storage_count, self._owner)
        self._storage_count += 1
        return facts

    def leaf(self, tensor: Tensor) -> Leaf:
        facts = self.facts(tensor)
        leaf = facts.leaves.get(id(tensor))
        if leaf is None:
            leaf = facts.leaves[id(tensor)] = Leaf(self.leaf_count, internals.info(tensor))
            self.leaf_count += 1
            leaf.storage = facts.id
            leaf.born = facts.born.stack if facts.born else None
            leaf.is_parameter = isinstance(tensor, Parameter)
        return leaf

    def known_leaf(self, tensor: Tensor) -> Leaf | None:
        return self.facts(tensor).leaves.get(id(tensor))

    def move_leaf(self, tensor: Tensor, data: Tensor) -> None:
        """Follow `tensor.data = data`, which gives the same leaf another storage."""
        leaf = self.facts(tensor).leaves.pop(id(tensor), None)
        if leaf is not None:
            facts = self.facts(data)
            leaf.tensor, leaf.storage = internals.info(data), facts.id
            facts.leaves[id(tensor)] = leaf


def has_real_values(tensor: Tensor) -> bool:
    """Whether it holds real numbers that we can compute with, running none of the user's code."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_quantized:
        return False
    return not internals.runs_own_kernels(tensor) and not tensor.is_complex() and tensor.numel() > 0
