"""Modules: their construction, their mode and their calls."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import nn

from explorer.capture import events, internals, remarks
from explorer.capture.context import Context, Original
from explorer.capture.emitters.ops import Ops
from explorer.capture.observer import Observer
from explorer.capture.tensors import grad_fns, tensors_in


class ModuleCalls:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._modules = context.graph.modules
        self._listeners = context.dispatcher.listeners(Observer.on_module_call)

    def install(self) -> None:
        wrap = self._context.wrap
        wrap(internals.MODULE_CALL, self._call)
        wrap((nn.Module, "__init__"), self._init)
        wrap((nn.Module, "train"), self._set_mode)
        for target in internals.SCRIPT_CALLS:
            wrap(target, self._call_script)

    def _call(self, call: Original, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        stacks = self._context.stacks
        outer = stacks.anchor
        stack = self._modules.enter(module)
        try:
            stacks.anchor = sys._getframe(), stack
            if module.training or not self._takes_fast_path(module):
                result = call(module, *args, **kwargs)
            else:
                with internals.without_top_mode():
                    result = call(module, *args, **kwargs)
                    self._context.graph.adopt(grad_fns(tensors_in([result])), type(module).__name__)
                self._context.emit(Observer.on_fast_path, self._event(module, args, kwargs, result))
            if self._listeners:
                event = self._event(module, args, kwargs, result)
                self._context.emit(Observer.on_module_call, event)
            return result
        except Exception as error:
            self._failed(module, [*args, *kwargs.values()], error)
            raise
        finally:
            stacks.anchor = outer
            self._modules.leave()

    def _event(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> events.ModuleCall:
        name, site = type(module).__name__, self._context.site()
        return events.ModuleCall(name, site, module, args, kwargs, result)

    def _failed(self, module: nn.Module, arguments: list[Any], error: Exception) -> None:
        name, site = type(module).__name__, self._context.site()
        failed = events.FailedModuleCall(name, site, module, arguments, error)
        self._context.emit(Observer.on_failed_module_call, failed)

    def _takes_fast_path(self, module: nn.Module) -> bool:
        if not self._modules.facts(module).has_fast_path:
            return False
        if not isinstance(internals.top_mode(), Ops):
            return False
        return not (torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters()))

    def _call_script(self, call: Original, /, *args: Any, **kwargs: Any) -> Any:
        self._context.remarks.add(remarks.TORCHSCRIPT)
        result = call(*args, **kwargs)
        with internals.unobserved():
            self._context.graph.adopt(grad_fns(tensors_in([result])), "TorchScript")
        return result

    def _init(self, init: Original, module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        init(module, *args, **kwargs)
        data = self._modules.facts(module).data
        data.born = self._context.stacks.current()
        data.built_in_forward = self._modules.current is not None

    def _set_mode(self, train: Original, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        self._modules.facts(module).mode_set_at = self._context.stacks.current()
        return train(module, *args, **kwargs)
