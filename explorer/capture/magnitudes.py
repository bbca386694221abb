"""Shows without reading a result that it is finite, where the sizes of its operands prove it.

A gate's arithmetic is mostly such calls, and to measure a small tensor costs as much as to make it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from explorer.capture import events, internals

LIMIT = 1e4  # far enough below the largest float16 to allow for rounding
_NOT_IN_PLACE = {"inplace": False}
_Rule = Callable[[float, float], float]  # from the bounds of two operands to that of the result


def _of_names(rule: _Rule, *names: str) -> dict[int, _Rule]:
    """By the id of each function, since not every callable has a hash."""
    owners = torch, Tensor, functional
    return {id(getattr(o, name)): rule for o in owners for name in names if hasattr(o, name)}


_UNARY = {
    **_of_names(lambda *_: 1.0, "sigmoid", "tanh", "sin", "cos"),
    **_of_names(max, "relu", "neg", "abs"),
}
_BINARY = {
    **_of_names(operator.add, "add", "sub", "__rsub__"),
    **_of_names(operator.mul, "mul"),
}


def bound_of(flow: events.DataFlow) -> float:
    """No element of the call's result is larger than this in size. Infinite if we cannot tell."""
    call = flow.call
    if call is None or not flow.nodes:
        return math.inf
    rule = (_UNARY if len(call.args) == 1 else _BINARY).get(id(call.function))
    if rule is None or len(call.args) > 2 or flow.nodes[-1].may_be_complex:
        return math.inf
    if call.kwargs and call.kwargs != _NOT_IN_PLACE:
        return math.inf
    first = second = 0.0
    count = 0
    for value in call.args:
        if type(value) is Tensor and value.requires_grad:
            storage = flow.operand_storages[count]
            count += 1
            if storage.leaves or internals.version(value):  # we may not have seen it change
                return math.inf
            first, second = storage.bound, first
        elif type(value) is float or type(value) is int:
            first, second = abs(value), first
        else:
            return math.inf
    if not first + second < (math.inf if len(call.args) == 1 else LIMIT):
        return math.inf
    bound = rule(first, second)
    return bound if bound < LIMIT or len(call.args) == 1 else math.inf
