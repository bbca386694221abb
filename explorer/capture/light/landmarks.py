"""The landmarks of a forward pass: modules, Functions, TorchScript, `train` and `no_grad`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from sys import _getframe
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.compiler import is_compiling, is_dynamo_compiling

from explorer.capture import internals, patches
from explorer.capture.context import Context, Original
from explorer.capture.emitters.constructors import Constructors
from explorer.capture.emitters.functions import Functions
from explorer.capture.emitters.modules import ModuleCalls
from explorer.capture.light.routine import Routine


def pass_landmark(
    context: Context,
    what: Hashable,
    arguments: tuple[Any, ...],
    in_full: Callable[[], Any],
    lightly: Callable[[], Any],
    makes_own_nodes: bool = False,
) -> Any:
    """For those that are too rare to need a wrapper of their own. No mode sees their own nodes."""
    levels, routine = context.levels, context.shared(Routine)
    key = shortcut = known = None
    if not levels.depth:
        switches = [each for each in arguments if type(each) is bool]
        key = what, context.stacks.current(), is_grad_enabled(), *switches
        shortcut = routine.take(key)
        known = None if shortcut else routine.arrive(what, arguments)
    first, count = internals.next_node_number(), context.graph.count
    levels.depth += 1
    try:
        result = lightly() if levels.is_light else in_full()
    finally:
        levels.depth -= 1
    if shortcut:
        routine.took(shortcut)
    elif known is not None:
        if makes_own_nodes and levels.is_light and is_grad_enabled():
            context.graph.count = count  # those that the mode saw are among them
            routine.made_nodes(known, first)
        routine.leave(key, known, makes_nodes=makes_own_nodes and is_grad_enabled())
    return result


def _identity(module: nn.Module) -> Hashable:
    """A second model is new work, unlike a loss or a slice that is built for each call."""
    return type(module).__name__, id(internals.first_with_parameters(module))


class TwoLevelModuleCalls(ModuleCalls):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._levels, self._routine = context.levels, context.shared(Routine)
        self._key: Hashable = None  # of the call that is on its way to `_call`

    def install(self) -> None:
        context, plain = self._context, getattr(*internals.MODULE_CALL)
        super().install()
        patches.replace(context.undo, internals.MODULE_CALL, partial(self._shortened, plain))
        for owner in (torch.no_grad, torch.inference_mode):
            context.wrap((owner, "__enter__"), self._switch_off_grad, self._is_programs_own)

    def _shortened(self, plain: Original, watched: Original) -> Original:
        """Most light calls end here, with one frame of ours."""
        levels, routine, aside = self._levels, self._routine, self._levels.aside
        unobserved = internals.unobserved

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or (levels.depth and aside.is_aside):
                return plain(module, *args, **kwargs)
            if levels.depth or not levels.may_go_light:
                return watched(module, *args, **kwargs)
            first = args[0] if args else None
            with unobserved():
                shape = first.shape if type(first) is Tensor and not first.is_nested else None
            kind: Any = type(module)
            try:
                key = kind, module.training, is_grad_enabled(), shape, _getframe(2).f_lasti
            except AttributeError:  # it lacks `super().__init__()`, and torch has its own error
                key = None
            shortcut = routine.take(key)
            if shortcut is None:
                self._key = key
                return watched(module, *args, **kwargs)
            levels.depth += 1
            try:
                result = plain(module, *args, **kwargs)
            except Exception:
                levels.notice_unless_recorded("caught-error", shortcut.call.stack)
                raise
            finally:
                levels.depth -= 1
            routine.took(shortcut)
            return result

        return call

    def _call(self, call: Original, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        levels, key, self._key = self._levels, self._key, None
        known, training = None, getattr(module, "training", True)
        if not levels.depth:
            known = self._routine.arrive(_identity(module), (training, *args))
        levels.depth += 1
        try:
            if not levels.is_light:
                result = super()._call(call, module, *args, **kwargs)
            elif training or not self._takes_fast_path(module):
                result = call(module, *args, **kwargs)
            else:
                with internals.without_top_mode():
                    result = call(module, *args, **kwargs)
        except Exception:
            if known is not None and levels.is_light:
                levels.notice_unless_recorded("caught-error", known.stack)
            raise
        finally:
            levels.depth -= 1
        self._routine.leave(key, known, makes_nodes=True)
        return result

    def _set_mode(self, train: Original, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Where the mode was set is noted at both levels."""
        note = partial(super()._set_mode, train, module, *args, **kwargs)
        what = "train", None if self._levels.depth else _identity(module)
        return pass_landmark(self._context, what, (*args, *kwargs.values()), note, note)

    def _is_programs_own(self) -> bool:
        if is_compiling() or self._levels.depth or self._context.has_concluded:
            return False
        return get_ident() == self._routine.thread and not self._routine.is_in_plain_step

    def _switch_off_grad(self, enter: Original, block: object) -> Any:
        """Its op must find the level chosen, so it comes after the landmark."""
        pass_landmark(self._context, "no_grad", (), lambda: None, lambda: None)
        return enter(block)

    def _call_script(self, call: Original, /, *args: Any, **kwargs: Any) -> Any:
        in_full = partial(super()._call_script, call, *args, **kwargs)
        lightly = partial(call, *args, **kwargs)
        return pass_landmark(self._context, "TorchScript", args, in_full, lightly, True)


class TwoLevelConstructors(Constructors):
    def _construct(self, original: Original, cls: type, /, *args: Any, **kwargs: Any) -> Any:
        """A new parameter changes no call, even if it takes the place of one that was trained."""
        result = super()._construct(original, cls, *args, **kwargs)
        context = self._context
        if context.levels.has_been_light and issubclass(cls, nn.Parameter):
            context.levels.record_soon()
            context.shared(Routine).pause()
        return result


class TwoLevelFunctions(Functions):
    def _apply(self, original: Original, cls: type, /, *args: Any, **kwargs: Any) -> Any:
        in_full = partial(super()._apply, original, cls, *args, **kwargs)
        lightly = partial(original, cls, *args, **kwargs)
        return pass_landmark(self._context, cls.__name__, args, in_full, lightly, True)
