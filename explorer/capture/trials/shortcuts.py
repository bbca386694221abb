"""What a trial leaves out, since it asks only whether a call runs and what shapes it gives."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from explorer.capture.patches import wrap

_CONVOLUTIONS = [f"conv{kind}{dims}d" for kind in ("", "_transpose") for dims in (1, 2, 3)]
_HEAVY = 20_000_000  # multiplications
MANY_WEIGHTS = 200_000
_DRAWN = 10_007  # a prime, so that a weight's rows differ
NOT_A_PATH = "this needs the name of a file"


class _Unscripted(nn.Module):
    """Not `nn.Module` itself, since torch refuses some things to every ScriptModule."""


def without_torchscript(undo: ExitStack) -> None:
    """Scripted code stays Python, in which a trial can follow the lines and see the layers."""

    def unchanged(value: Any, *_: Any, **__: Any) -> Any:
        return value

    plain = dict.fromkeys(("script", "script_method", "Attribute"), unchanged)
    for name, replacement in {**plain, "ScriptModule": _Unscripted}.items():
        if hasattr(torch.jit, name):  # torch 2.16 has dropped `script`
            undo.callback(setattr, torch.jit, name, getattr(torch.jit, name))
            setattr(torch.jit, name, replacement)


def without_descriptors(undo: ExitStack, file: str) -> None:
    """To `open`, a guessed number is a descriptor: `with open(1)` would close our own output."""

    def by_name(plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        path = args[0] if args else kwargs.get("file", "")
        is_users = sys._getframe(2).f_code.co_filename == file
        is_guessed = isinstance(path, Tensor) or (isinstance(path, int) and path not in opened)
        if is_users and is_guessed:
            raise TypeError(NOT_A_PATH)
        return plain(*args, **kwargs)

    def note(plain: Callable[..., int], /, *args: Any, **kwargs: Any) -> int:
        opened.add(descriptor := plain(*args, **kwargs))
        return descriptor

    opened: set[int] = set()  # by the code itself, as `tempfile.mkstemp` does
    wrap(undo, (os, "open"), note)
    wrap(undo, (builtins, "open"), by_name)


def without_long_draws(undo: ExitStack) -> None:
    """A large weight repeats a short run of random numbers, which is several times faster."""

    def shortened(plain: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def draw(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
            is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
            if not is_plain or tensor.numel() < MANY_WEIGHTS or not tensor.is_contiguous():
                return plain(tensor, *args, **kwargs)
            flat = tensor.detach().view(-1)
            run, rest = plain(flat.new_empty(_DRAWN), *args, **kwargs), len(flat) % _DRAWN
            flat[:rest] = run[:rest]
            flat[rest:].view(-1, _DRAWN).copy_(run)
            return tensor

        return draw

    for name in ("uniform_", "normal_"):
        if name not in vars(Tensor):  # it is inherited, unless a recorder has wrapped it
            setattr(Tensor, name, shortened(getattr(Tensor, name)))
            undo.callback(delattr, Tensor, name)


def without_heavy_arithmetic(undo: ExitStack, count: Callable[[int, bool], None]) -> None:
    """A large convolution gives noise of the right shape.

    `count` gets each one's multiplications, and whether they were skipped.
    """

    def convolve(plain: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if len(args) < 2 or not all(type(each) in (Tensor, nn.Parameter) for each in args[:2]):
            return plain(*args, **kwargs)
        given, weight = args[:2]
        channels = given.shape[1 - weight.dim() :][:1].numel()  # it may have no batch axis
        products = given.numel() * weight.numel() // max(channels, 1)
        if given.dim() != weight.dim() or products < _HEAVY:
            made = plain(*args, **kwargs)
            count(products, False)
            return made
        try:
            empty = plain(given[:0], *args[1:], **kwargs)
        except RuntimeError:
            return plain(*args, **kwargs)  # for the message with the true sizes
        shape = (len(given), *empty.shape[1:])
        count(min(products, len(given) * weight.numel() * empty.shape[2:].numel()), True)
        across = torch.randn(
            *shape[:2], *[1] * (len(shape) - 2), dtype=empty.dtype, device=empty.device
        )
        within = torch.randn(shape[2:], dtype=empty.dtype, device=empty.device)
        return (across + empty.sum()) + within

    for name in _CONVOLUTIONS:
        wrap(undo, (nn.functional, name), convolve)
