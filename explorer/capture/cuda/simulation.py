"""Runs a CUDA script on the CPU, remembering which storages would be on the GPU.

Only code outside torch is told that there is a GPU. Torch's own Python sees a second CPU in its
place, so optimizers and checkpointing take their CPU paths.
"""

from __future__ import annotations

import ast
import linecache
import os
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from explorer.capture import internals
from explorer.capture.cuda import amp, api, cudnn, library, operations, rnn_saving
from explorer.capture.cuda.checkpoints import Checkpoints
from explorer.capture.cuda.operations import Clash
from explorer.capture.cuda.placement import (
    GPU,
    PROBABLY_GPU,
    Place,
    device_at,
    on_gpu,
    place_meant,
    place_of,
    put,
    shares_memory,
)
from explorer.capture.patches import wrap
from explorer.capture.rnn_calls import RNN_OPS, RnnCall
from explorer.capture.stacks import is_users
from explorer.capture.tensors import tensors_in

_TORCH = os.path.dirname(torch.__file__) + os.sep
_CAPTURE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Frames that only pass a call along: ours, and those of `with torch.device(...)`.
_RELAYS = (_CAPTURE, os.path.join(_TORCH, "utils", "_device.py"))
# `custom_fwd` casts only what is on the GPU, so it must see that.
_AUTOCAST = os.path.join(_TORCH, "amp", "autocast_mode.py")
# This compares the devices of saved tensors, some of which it read where no mode could answer.
_CHECKPOINT = os.path.join(_TORCH, "utils", "checkpoint.py")
_NO_GPU = re.compile(
    "not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|ATen_cuda|accelerator dev|dummy base"
)
_MOVES = frozenset({"cuda", "cpu", "to", "type", "type_as", "_parse_to"})
_MOVES_NOTHING = re.compile(r"print\(|[\w.]*(seed\w*\(|empty_cache\(|synchronize\(|cudnn\.)")


def is_gap(message: str) -> bool:
    """Whether an error only says that this machine has no GPU."""
    return bool(_NO_GPU.search(message))


class Simulation(TorchFunctionMode):
    """Asleep until the script asks for CUDA, unless it starts `active`."""

    def __init__(self, active: bool, on_clash: Callable[[str, Clash], None]) -> None:
        super().__init__()
        self.active = active
        self.used = False
        self.was_asked = False  # whether there is a GPU
        self.loses_track = False
        self._on_clash = on_clash
        self._undo = ExitStack()

    def install(self, undo: ExitStack) -> None:
        for owner, answers in api.ANSWERS.items():
            for name, value in answers.items():
                wrap(undo, (owner, name), self._answer(name, value))
        api.install_classes(undo, lambda tensor: self._move(Tensor.cuda, "cuda", (tensor,), {}))
        Checkpoints(lambda: self.active, self._use).install(undo)
        wrap(undo, (torch, "set_default_tensor_type"), self._default_type)
        wrap(undo, internals.DEFAULT_DEVICE, self._default_device)
        undo.push(self._undo)
        if self.active:
            library.install(self._undo)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self.call(func, getattr(func, "__name__", ""), args, kwargs or {})

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in _MOVES:
            return self._move(func, name, args, kwargs)
        device = kwargs.get("device")
        if (
            device is not None
            and (place := place_meant(device))
            and (self.active or place != "cpu")
        ):
            return self._make(func, args, kwargs, place)
        if not self.active or device is not None:
            return func(*args, **kwargs)
        if name in ("__get__", "__set__"):
            return self._attribute(func, name, args)

        if clash := operations.find_clash(name, args, kwargs):
            self._on_clash(name, clash)
        if name == "pin_memory":
            return args[0] if clash else args[0].clone()
        if name == "get_device" and place_of(args[0]) != "cpu" and not _asked_by_torch():
            return 0
        if name == "record_stream":
            return None
        if name == "register_hook" and len(args) == 2:
            args = (args[0], library.hook_on(*args))
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        inputs = tensors_in([*args, *kwargs.values()])
        if torch.is_autocast_enabled("cuda") and any(place_of(t) != "cpu" for t in inputs):
            result = amp.autocast(func, name, args, kwargs)
        else:
            result = func(*args, **kwargs)
        operations.place_results(func, name, args, inputs, result)
        if name in RNN_OPS and cudnn.accepts(inputs[0], on_gpu):
            with internals.unobserved():
                rnn_saving.keep(RnnCall.parse(name, args), result)
        return result

    def inside_torch(self) -> AbstractContextManager[object]:
        """Hooks, custom backwards and probes use CUDA too, and the recorder's mode is off there."""
        return self if self.active else nullcontext()

    def follow(self, inputs: list[Tensor], result: Any) -> None:
        """Place the results of code whose calls we did not see."""
        with internals.unobserved():
            operations.place_results(None, "", (), inputs, result)

    def _wake(self) -> None:
        if not self.active:
            self.active = True
            library.install(self._undo)

    def _use(self) -> None:
        self._wake()
        self.used = True

    def _attribute(self, func: Any, access: str, args: tuple[Any, ...]) -> Any:
        name, tensor = getattr(func.__self__, "__name__", ""), args[0]
        if access == "__set__":
            if name == "grad" and (clash := operations.assignment_clash(*args)):
                self._on_clash(name, clash)
        elif name in ("device", "is_cuda", "is_cpu") and (place := place_of(tensor)) != "cpu":
            caller = _caller()
            disguised = caller.startswith(_TORCH) and caller != _AUTOCAST
            if name == "device" and caller != _CHECKPOINT:
                return device_at(place, disguised)
            if not disguised:
                return name == "is_cuda"
        result = func(*args)
        if isinstance(result, Tensor):  # `.grad` above all, which the engine made unseen
            put([result], place_of(tensor))
        return result

    def _make(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], place: Place) -> Any:
        if place != "cpu":
            self._use()
        pinning = {"pin_memory": False} if kwargs.get("pin_memory") else {}
        result = func(*args, **{**kwargs, **pinning, "device": "cpu"})
        # `as_tensor` makes no copy, and a sparse tensor keeps the values that it is given.
        given = [tensor for tensor in tensors_in(args) if place_of(tensor) != place]
        if isinstance(result, Tensor) and shares_memory(result, given):
            result = result.clone()
        put(tensors_in([result]), place)
        return result

    def _move(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name == "_parse_to":
            return _parse(args, kwargs)
        stays = name in ("cpu", "type_as") and not self.active
        if stays or not args or not isinstance(tensor := args[0], Tensor):
            return func(*args, **kwargs)
        now = place_of(tensor) if self.active else "cpu"
        if name == "type" and len(args) == 1 and not kwargs:
            kind: str = func(tensor)
            return kind if now == "cpu" or _asked_by_torch() else f"torch.cuda{kind[5:]}"
        try:
            wanted, dtype, memory_format = self._destination(name, args[1:], kwargs, now)
        except (TypeError, RuntimeError):
            return func(*args, **kwargs)  # torch words the error
        if wanted is None or wanted == now == "cpu":
            return func(*args, **kwargs)
        self._use()
        result = tensor.to(
            dtype=dtype or tensor.dtype,
            copy=wanted != now or kwargs.get("copy", False),
            memory_format=memory_format or torch.preserve_format,
        )
        put([result], wanted)
        return result

    def _destination(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], now: Place
    ) -> tuple[Place | None, Any, Any]:
        """The place, dtype and memory format that a conversion asks for."""
        if name in ("cuda", "cpu"):
            return place_meant(name), None, kwargs.get("memory_format")
        first = args[0] if args else kwargs.get("dtype" if name == "type" else "other")
        if isinstance(first, Tensor):
            place = place_of(first) if self.active else "cpu"
            return None if first.is_meta else place, first.dtype, kwargs.get("memory_format")
        if name == "type":
            device, dtype = api.legacy_type(first) or (None, first)
            return (place_meant(device) if device else now), dtype, None
        rest = {key: value for key, value in kwargs.items() if key != "copy"}
        device, dtype, _, memory_format = _parse(args[:3], rest)
        return now if device is None else place_meant(device), dtype, memory_format

    def _default_type(self, original: Callable[..., Any], kind: Any) -> None:
        device, dtype = api.legacy_type(kind) or ("cpu", torch.float32)
        if device == "cpu":
            original(kind)
        else:
            torch.set_default_dtype(dtype)
            torch.set_default_device(device)
            self.loses_track = True  # `torch.Tensor(…)` is now on the GPU, and no mode sees it

    def _answer(self, name: str, value: Any) -> Callable[..., Any]:
        def answer(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            for_autocast = name == "is_bf16_supported" and self.active
            # Each optimizer step asks, so the usual caller is tried first.
            is_direct = sys._getframe(2).f_code.co_filename.startswith(_TORCH)
            if (is_direct or _asked_by_torch()) and not for_autocast:
                return original(*args, **kwargs)
            if name in api.ONLY_ASK and not self.active:
                self.was_asked = True
                # Told that there is no GPU, a script leaves tensors behind that it would move.
                self.loses_track = self.loses_track or _may_choose_a_device(_calling_frame())
                return original(*args, **kwargs)
            self._wake()
            return value

        return answer

    def _default_device(
        self,
        original: Callable[..., Any],
        context: Any,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Any = None,
    ) -> Any:
        """torch/utils/_device.py: the default fills in `device` for the factory functions."""
        kwargs = kwargs or {}
        unplaced = func in internals.factories() and kwargs.get("device") is None
        if unplaced and context.device.type == "cuda":
            return self._make(func, args, kwargs, "cuda")
        return original(context, func, types, args, kwargs)


def _parse(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """As torch parses the arguments of `to`, but keeping what we know of the device."""
    given = args[0] if args else kwargs.get("device")
    if isinstance(given, Tensor):
        given = {"cuda": GPU, "unknown": PROBABLY_GPU}.get(place_of(given))
    elif type(given) is int:
        given = GPU
        args, kwargs = ((GPU, *args[1:]), kwargs) if args else (args, {**kwargs, "device": GPU})
    device, *rest = internals.parse_to(args, kwargs)
    return (given if isinstance(given, torch.device) else device, *rest)


def _may_choose_a_device(frame: FrameType | None) -> bool:
    """Whether the user's code asks about the GPU for more than a printout, a seed or a flag."""
    if frame is None or not is_users(frame.f_code.co_filename):
        return False
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return True
    asking = [s for s in ast.walk(tree) if isinstance(s, ast.stmt) and s.lineno == frame.f_lineno]
    effects = [e for s in asking for e in ([*s.body, *s.orelse] if isinstance(s, ast.If) else [s])]
    return not effects or not all(_MOVES_NOTHING.match(ast.unparse(each)) for each in effects)


def _calling_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_RELAYS):
        frame = frame.f_back
    return frame


def _caller() -> str:
    frame = _calling_frame()
    return frame.f_code.co_filename if frame else ""


def _asked_by_torch() -> bool:
    return _caller().startswith(_TORCH)
