"""Shows without reading a result that it is finite, where the sizes of its operands prove it.

A gate's arithmetic is mostly such calls, and to measure a small tensor costs as much as to make it.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from explorer.capture import events, internals

LIMIT = 1e4  # far enough below the largest float16 to allow for rounding
# Each operand's bound is widened by these, since a small error can grow along a chain of calls.
ROUNDING = 1.01  # a bfloat16 is rounded by up to 0.4%, and so is a number that meets one
UNDERFLOW = 1e-6  # tiny elements have a norm of 0, and the least float16 does not shrink
_NOT_IN_PLACE = {"inplace": False}
_Rule = Callable[..., float]  # from the bounds of the operands to that of the result


def _squashed(bound: float) -> float:
    return 1.0 if bound < math.inf else math.inf


def _kept(bound: float) -> float:
    return bound


def _summed(first: float, second: float) -> float:
    return first + second if first + second < LIMIT else math.inf


def _multiplied(first: float, second: float) -> float:
    """A large number may already overflow as it takes the tensor's dtype."""
    return first * second if first + second + first * second < LIMIT else math.inf


# Each function's number of operands and its rule, by its id, since not every callable has a hash.
_RULES: dict[int, tuple[int, _Rule]] = {
    id(getattr(owner, name)): (rule.__code__.co_argcount, rule)
    for rule, names in (
        (_squashed, ("sigmoid", "tanh", "sin", "cos")),
        (_kept, ("relu", "neg", "abs")),
        (_summed, ("add", "sub", "__rsub__")),
        (_multiplied, ("mul",)),
    )
    for name in names
    for owner in (torch, Tensor, functional)
    if hasattr(owner, name)
}


def bound_of(flow: events.DataFlow) -> float:
    """No element of the call's result is larger than this in size. Infinite if we cannot tell."""
    call = flow.call
    if call is None or (found := _RULES.get(id(call.function))) is None:
        return math.inf
    count, rule = found
    if len(call.args) != count or (call.kwargs and call.kwargs != _NOT_IN_PLACE):
        return math.inf
    if not flow.nodes or flow.nodes[-1].may_be_complex:
        return math.inf
    storages, bounds = iter(flow.operand_storages), []
    for value in call.args:
        if type(value) is Tensor and value.requires_grad:
            storage = next(storages)
            if storage.leaves or internals.version(value):  # we may not have seen it change
                return math.inf
            bounds.append(storage.bound * ROUNDING + UNDERFLOW)
        elif type(value) is float or type(value) is int:
            bounds.append(abs(value))
        else:
            return math.inf
    return rule(*bounds)
