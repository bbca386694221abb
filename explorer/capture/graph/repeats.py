"""Describes the nodes of a call from an earlier call that was just like it.

A loop makes the same calls thousands of times, and asking each node for its results and its saved
tensors is much of what they cost to record. Two calls are alike if they have the same function,
stack and constants, operands of the same layouts, results of the same shapes, and new nodes of the
same types.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor
from torch.nn import Parameter

from explorer.capture import internals
from explorer.capture.graph.descriptions import Described, Description, ask
from explorer.capture.internals import GradFn
from explorer.capture.stacks import is_torchs
from explorer.capture.tensors import Storages, grad_fns
from explorer.trace.graph import Saved

MAX_PATTERNS = 4096  # then all are forgotten, and those still in use are learnt again
MAX_ITEMS = 64  # in a list of arguments or results
TRANSPOSE = "TBackward0"
# These only rearrange the gradient or pad it with zeros.
KEEP_THE_NORM = frozenset(
    f"{name}Backward0"
    for names in (
        ("T", "Transpose", "Permute", "Unsqueeze", "Select", "Slice"),
        ("View", "UnsafeView", "ReshapeAlias", "Alias", "Clone"),
    )
    for name in names
)
# With no slope above 1, these cannot be where a gradient stops being finite.
TAME = KEEP_THE_NORM | {
    f"{name}Backward0" for name in ("Add", "Sigmoid", "Tanh", "Relu", "Split", "UnsafeSplit")
}
_GATES = ("SigmoidBackward0", "TanhBackward0")
_CONSTANTS = frozenset(
    {bool, int, float, str, type(None), type(...)}
    | {torch.dtype, torch.device, torch.memory_format, torch.Size}
)


class TorchCall(Struct):
    """One that we saw from start to end, and that wrote to no tensor."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Tensor]
    outputs: list[Tensor]
    is_tracked: bool  # each output has a node


class _Pattern(Struct):
    """Each `Saved.storage` in it is a position among the call's tensors, then its temporaries."""

    nodes: list[tuple[int, Description, tuple[Saved, ...]]]  # each with its place among those found
    temporaries: int


class _IncomparableError(Exception):
    """An argument is of a kind that we cannot compare with an earlier one."""


class Repeats:
    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._patterns: dict[Hashable, _Pattern] = {}
        self._unlearnt: dict[Hashable, bool] = {}  # True for a call that has been seen only once

    def describe(
        self, nodes: list[GradFn], results: list[GradFn], stack: int, call: TorchCall
    ) -> Described:
        """`nodes` are all that the call made, in the order of a search from its `results`."""
        if len(call.outputs) > MAX_ITEMS or internals.saving_is_altered():
            return ask(nodes, results, self._storages, is_seen=True)
        parts: list[Any] = [call.function, stack]
        tensors: list[Tensor] = []
        try:
            _add_arguments(call.args, parts, tensors)
            if call.kwargs:
                parts += call.kwargs
                _add_arguments(call.kwargs.values(), parts, tensors)
            for tensor in call.outputs:
                parts.append(tensor.shape)
            for node in nodes:
                parts.append(type(node))
            key = tuple(parts)
            pattern = self._patterns.get(key)
        except (_IncomparableError, RuntimeError, TypeError):  # no strides, or no hash
            return ask(nodes, results, self._storages, is_seen=True)
        tensors += call.outputs
        if pattern is None:
            return self._ask_and_learn(key, nodes, results, call, tensors)

        storages, count = self._storages, len(tensors)
        offset = storages.reserve(pattern.temporaries) - count if pattern.temporaries else 0
        described = []
        for place, description, earlier in pattern.nodes:
            saved: tuple[Saved, ...] = ()
            for old in earlier:
                if old.storage < count:
                    now = storages.saved(old.name, tensors[old.storage], old.tensor)
                else:
                    now = Saved(old.name, old.tensor, offset + old.storage, old.version, old.size)
                saved += (now,)
            described.append((nodes[place], description, saved))
        return described

    def _ask_and_learn(
        self,
        key: Hashable,
        nodes: list[GradFn],
        results: list[GradFn],
        call: TorchCall,
        tensors: list[Tensor],
    ) -> Described:
        """Many calls are never repeated, so we learn from the second."""
        if len(self._patterns) + len(self._unlearnt) >= MAX_PATTERNS:
            self._patterns, self._unlearnt = {}, {}
        if not self._unlearnt.get(key):
            if is_torchs(call.function) and not any(map(internals.is_python, nodes)):
                self._unlearnt.setdefault(key, True)
            return ask(nodes, results, self._storages, is_seen=True)
        self._unlearnt[key] = False
        given = [self._storages.saved("", tensor) for tensor in tensors]
        first_new = self._storages.reserve(0)
        described = ask(nodes, results, self._storages, is_seen=True)
        positions = _positions(described, given, first_new)
        if positions is None or not _made_all(call, nodes, results):
            return described
        temporaries = sum(position >= len(given) for position in positions.values())
        has_inner_parts = temporaries or not all(map(_shows_outside, described))
        if has_inner_parts and any(map(_may_steer, tensors[: -len(call.outputs)])):
            return described
        quiet = _quiet(described) if all(tensor.is_cpu for tensor in tensors) else set()
        pattern = self._patterns[key] = _Pattern([], temporaries)
        for node, description, saved in described:
            renumbered = tuple(replace(each, storage=positions[each.storage]) for each in saved)
            shared = replace(description, is_quiet=node in quiet)
            pattern.nodes.append((nodes.index(node), shared, renumbered))
        del self._unlearnt[key]
        return described


def _add_arguments(values: Iterable[Any], parts: list[Any], tensors: list[Tensor]) -> None:
    for value in values:
        kind = type(value)
        if kind is Tensor or kind is Parameter:
            tensors.append(value)
            parts += kind, value.shape, value.stride(), value.dtype
            parts += value.requires_grad, value.is_leaf, value.is_cpu
        elif kind in _CONSTANTS:
            parts += kind, value
        elif (kind is tuple or kind is list) and len(value) <= MAX_ITEMS:
            parts += kind, len(value)
            _add_arguments(value, parts, tensors)
        elif kind is slice:
            parts.append(kind)
            _add_arguments((value.start, value.stop, value.step), parts, tensors)
        else:
            raise _IncomparableError


def _made_all(call: TorchCall, nodes: list[GradFn], results: list[GradFn]) -> bool:
    """False if an operand's node is among them, which was made where we could not see."""
    return set(grad_fns(call.inputs)).intersection(nodes).issubset(results)


def _positions(described: Described, given: list[Saved], first_new: int) -> dict[int, int] | None:
    """For each saved storage, whose it is. None if another call might have saved another's."""
    positions: dict[int, int] = {}
    temporaries: dict[int, int] = {}
    for saved in (each for _, _, kept in described for each in kept):
        owners = [at for at, each in enumerate(given) if each.storage == saved.storage]
        if len(owners) == 1 and saved.storage >= 0:
            if replace(given[owners[0]], name=saved.name, tensor=saved.tensor) != saved:
                return None
            positions[saved.storage] = owners[0]
        elif saved.storage >= first_new:
            temporaries.setdefault(saved.storage, len(given) + len(temporaries))
        else:
            return None
    return positions | temporaries


def _shows_outside(described: tuple[GradFn, Description, tuple[Saved, ...]]) -> bool:
    """Whether the node's shape is that of a result or an operand."""
    node, description, _ = described
    return description.is_result or _is_leaf(node)


def _may_steer(operand: Tensor) -> bool:
    """Whether its values may set a size or a branch inside the call, as a mask or a length does."""
    is_number = operand.numel() == 1 and not operand.requires_grad
    return is_number or not operand.is_floating_point()


def _quiet(described: Described) -> set[GradFn]:
    """The tame nodes whose gradients go only to inner nodes, and are not summed there.

    So is an inner transpose of a weight, which sends a gradient of the norm that it received.
    """
    inner = {each[0] for each in described if not _shows_outside(each)}
    senders = Counter(edge for node, _, _ in described for edge in node.next_functions)
    return {
        node
        for node, description, _ in described
        if _is_tame(node, description)
        and all(
            (edge[0] in inner and senders[edge] == 1)
            or (node in inner and node.name() == TRANSPOSE and _is_leaf(edge[0]))
            for edge in node.next_functions
        )
    }


def _is_leaf(node: GradFn) -> bool:
    return type(node) is internals.AccumulateGrad


def _is_tame(node: GradFn, description: Description) -> bool:
    """The slopes of a product of two gates are the gates themselves."""
    if node.name() != "MulBackward0" or description.may_be_complex:
        return node.name() in TAME
    return all(parent and parent.name() in _GATES for parent, _ in node.next_functions)
