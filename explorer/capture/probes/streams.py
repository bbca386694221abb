"""The random streams that a replay could draw from, and a way back to where they stood."""

from __future__ import annotations

import inspect
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import torch

from explorer.capture.tensors import tensors_in

Rewind = Callable[[], object]
_TorchGenerator = torch.Generator  # the simulation of CUDA replaces this name
_MAX_VALUES = 1000  # looked at in one namespace or container


class Streams:
    """Takes the state of the global generators, and of those that `owners` can reach.

    An owner is a class or an argument. A device that the program has not used is not started.
    """

    def __init__(self, owners: Iterable[Any] = ()) -> None:
        values = [*owners]
        uses_mps = any(tensor.is_mps for tensor in tensors_in(values))
        for _ in range(3):  # a class, its method, the method's global, that global's attribute
            known = {id(value): value for value in values}.values()
            values = [*known, *(each for value in known for each in _held_by(value))]
        generators = {id(each): each for each in (*_global_generators(), *values)}
        self._rewinds = [rewind for each in generators.values() if (rewind := _mark(each))]
        if uses_mps:  # it has no list of generators, and asking for the state would start it
            self._rewinds.append(partial(torch.mps.set_rng_state, torch.mps.get_rng_state()))

    def rewind(self) -> None:
        for rewind in self._rewinds:
            rewind()

    def __enter__(self) -> Streams:
        return self

    def __exit__(self, *_: object) -> None:
        self.rewind()


def _global_generators() -> Iterator[Any]:
    yield torch.default_generator
    # Each list is empty until its device has been initialised.
    yield from (*torch.cuda.default_generators, *torch.xpu.default_generators)
    # The functions of these modules are methods of one hidden generator.
    yield getattr(random.getstate, "__self__", None)
    if numpy := sys.modules.get("numpy.random"):
        yield getattr(numpy.get_state, "__self__", None)


def _held_by(value: Any) -> list[Any]:
    """What a function refers to, or a container, a class or an instance holds."""
    kind = type(value)  # `isinstance` would ask a proxy for its class
    held: Iterable[Any] = ()
    with suppress(AttributeError, ValueError):  # it has no attributes, or an empty closure cell
        if kind in (list, tuple):
            held = value
        elif kind is dict:
            held = value.values()
        elif kind in (staticmethod, classmethod):
            held = _held_by(value.__func__)
        elif kind is FunctionType:
            variables = inspect.getclosurevars(value)
            defaults = value.__defaults__ or ()
            held = (*variables.globals.values(), *variables.nonlocals.values(), *defaults)
        elif not issubclass(kind, ModuleType):
            held = object.__getattribute__(value, "__dict__").values()
    return list(islice(held, _MAX_VALUES))


def _mark(value: Any) -> Rewind | None:
    """If the value is a generator, a call that brings it back to its present state."""
    kind, numpy = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, _TorchGenerator):
        return partial(value.set_state, value.get_state())
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return partial(value.setstate, value.getstate())
    if numpy and issubclass(kind, numpy.RandomState):
        return partial(value.set_state, value.get_state(legacy=False))
    if numpy and issubclass(kind, numpy.Generator):
        return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    return None
