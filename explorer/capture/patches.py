"""Temporary wrappers around the parts of torch that a `TorchFunctionMode` does not see."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from types import ClassMethodDescriptorType, ModuleType
from typing import Any

from explorer.capture.internals import Target


def wrap(undo: ExitStack, target: Target, around: Callable[..., Any]) -> None:
    """Until `undo` closes, route calls of the target through `around(original, ...)`."""
    owner, name = target
    original = vars(owner)[name]
    plain = original.__func__ if isinstance(original, classmethod) else original
    takes_class = isinstance(original, classmethod | ClassMethodDescriptorType)  # the latter in C
    active = True

    @functools.wraps(plain)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # A program can keep the wrapper, as in `op = MyFunction.apply`.
        return around(plain, *args, **kwargs) if active else plain(*args, **kwargs)

    if isinstance(owner, ModuleType):  # pickle must find the wrapper under its name
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name

    def restore() -> None:
        nonlocal active
        active = False
        setattr(owner, name, original)

    setattr(owner, name, classmethod(wrapper) if takes_class else wrapper)
    undo.callback(restore)


def replace(undo: ExitStack, target: Target, make: Callable[[Any], Callable[..., Any]]) -> None:
    """As `wrap` for a plain function, with a frame less: `make(original)` takes its place."""
    owner, name = target
    original = vars(owner)[name]
    setattr(owner, name, functools.wraps(original)(make(original)))
    undo.callback(setattr, owner, name, original)


def wrap_construction(undo: ExitStack, cls: type, around: Callable[..., Any]) -> None:
    """As `wrap`, for calls of a class whose metaclass is its own."""
    meta: Any = type(cls)
    meta.__call__ = lambda made, /, *args, **kwargs: type.__call__(made, *args, **kwargs)
    undo.callback(delattr, meta, "__call__")
    wrap(undo, (meta, "__call__"), around)
