"""Keeps our hooks and wrappers from raising into the program, or using up its stack."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from explorer.capture.remarks import Remarks, our_fault

FRAMES_PER_WRAPPER = 6
SPARE_FRAMES = 100  # for the runner below the program, and for our work on a torch call above it


class _Call:
    """The function that the program asked for, and what came of it."""

    __slots__ = ("error", "original", "result", "returned")

    def __init__(self, original: Callable[..., Any]) -> None:
        self.original = original
        self.returned = False
        self.result: Any = None
        self.error: BaseException | None = None

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self.result = self.original(*args, **kwargs)
        except BaseException as error:
            self.error = error
            raise
        self.returned = True
        return self.result


class Shield:
    def __init__(self, remarks: Remarks) -> None:
        self._remarks = remarks
        self._depth = self._deepest = 0  # of nested wrappers
        self._extra_frames = 0
        self._limit_set = 0

    def install(self, undo: ExitStack) -> None:
        self._allow(SPARE_FRAMES)
        undo.callback(self._restore_limit)

    def note(self, name: str, error: Exception) -> None:
        if not isinstance(error, torch.AcceleratorError):  # the program is about to meet that one
            self._remarks.add(our_fault(name, error), "unrecorded-call")

    @contextmanager
    def harmless(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(name, error)

    def hook(self, name: str, listener: Callable[..., Any]) -> Callable[..., Any]:
        """The listener, returning None where it would raise."""

        def shielded(*args: Any) -> Any:
            try:
                return listener(*args)
            except Exception as error:
                self.note(name, error)
                return None

        return shielded

    def wrapper(
        self, name: str, around: Callable[..., Any], is_wanted: Callable[[], bool]
    ) -> Callable[..., Any]:
        """Whatever `around` does, the original runs once, and its result or error comes out."""

        def shielded(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if not is_wanted():
                return original(*args, **kwargs)
            call = _Call(original)
            self._depth += 1
            try:
                try:
                    if self._depth > self._deepest:
                        self._deepest = self._depth
                        self._allow(FRAMES_PER_WRAPPER)
                    return around(call.run, *args, **kwargs)
                except Exception as error:
                    if error is call.error:
                        raise
                    self.note(name, error)
                if call.error is not None:
                    raise call.error
                return call.result if call.returned else original(*args, **kwargs)
            finally:
                self._depth -= 1
                call.error = call.result = None  # a cycle would keep tensors alive

        return shielded

    def _allow(self, frames: int) -> None:
        """Our frames must not count towards the program's recursion limit."""
        if sys.getrecursionlimit() != self._limit_set:  # the program has set its own
            self._extra_frames = 0
        self._extra_frames += frames
        self._limit_set = sys.getrecursionlimit() + frames
        sys.setrecursionlimit(self._limit_set)

    def _restore_limit(self) -> None:
        if sys.getrecursionlimit() == self._limit_set:
            sys.setrecursionlimit(self._limit_set - self._extra_frames)
