"""Finds the user's variables that lead to tensors."""

from __future__ import annotations

import inspect
import itertools
from collections import deque
from collections.abc import Iterator
from types import FrameType, SimpleNamespace
from typing import Any

from torch import Tensor, nn

from explorer.capture.stacks import is_users

MAX_OBJECTS = 20_000
MAX_ITEMS = 64  # looked at in one container
MAX_DEPTH = 6
_DEFINED_AT_RUN_TIME = 1 << 9  # `Py_TPFLAGS_HEAPTYPE`
_READS_LOCALS = {"locals", "vars", "eval", "exec"}


def variables(frame: FrameType) -> dict[str, Any]:
    own = frame.f_locals
    found = {**own, **{name: v for name, v in frame.f_globals.items() if name not in own}}
    # Before Python 3.13, `f_locals` leaves a copy on the frame that would keep tensors alive.
    is_copy = type(own) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and _READS_LOCALS.isdisjoint(frame.f_code.co_names):
        own.clear()
    return found


def named_tensors(scope: dict[str, Any]) -> Iterator[tuple[str, list[str], str, Tensor]]:
    """Yield (name, containers, index, tensor), shortest path first, running none of their code.

    For `model.state[1]` that is "model.state", ["tuple"], "[1]" and the tensor.
    """
    pending: deque[tuple[str, list[str], str, Any, int]] = deque(
        (name, [], "", value, 0) for name, value in scope.items() if name.isidentifier()
    )
    seen: set[int] = set()
    for _ in range(MAX_OBJECTS):
        if not pending:
            return
        name, containers, index, value, depth = pending.popleft()
        kind = type(value)
        if issubclass(kind, Tensor):
            yield name, containers, index, value
            continue
        if depth == MAX_DEPTH or id(value) in seen or name.startswith("__"):
            continue
        seen.add(id(value))
        if issubclass(kind, tuple | list | deque):
            label = kind.__name__ if kind in (tuple, list, deque) else "namedtuple"
            for position, item in enumerate(itertools.islice(value, MAX_ITEMS)):
                pending.append(
                    (name, [*containers, label], f"{index}[{position}]", item, depth + 1)
                )
        else:
            for suffix, item in _members(value):
                pending.append((f"{name}{index}{suffix}", [], "", item, depth + 1))


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        for key, item in itertools.islice(dict.items(value), MAX_ITEMS):
            if type(key) in (str, int):
                yield f"[{key!r}]", item
    elif issubclass(kind, nn.Module | SimpleNamespace) or _is_users_class(kind):
        for key, item in getattr(value, "__dict__", {}).items():
            members = item if key in ("_parameters", "_buffers", "_modules") else {key: item}
            for name, member in members.items():
                yield f"[{name}]" if name.isdigit() else f".{name}", member


def _is_users_class(kind: type) -> bool:
    if not kind.__flags__ & _DEFINED_AT_RUN_TIME:  # as `int` is not
        return False
    codes = (getattr(member, "__code__", None) for member in vars(kind).values())
    return kind.__module__ == "__main__" or any(c and is_users(c.co_filename) for c in codes)
