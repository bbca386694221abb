"""Custom `autograd.Function`s, whose nodes also get what went in and what backward gave back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.autograd import Function

from explorer.capture import events, internals, patches
from explorer.capture.context import Context, Original
from explorer.capture.emitters.data_flow import DataFlows
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.observer import Observer
from explorer.capture.tensors import grad_fns, tensors_in
from explorer.trace.graph import FunctionCall, Value


class Functions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._graph = context.graph
        self._flows = DataFlows(context)

    def install(self) -> None:
        context = self._context
        context.wrap((Function, "apply"), self._apply)
        context.wrap((Function, "__call__"), self._call_instance)
        backward = context.shield.wrapper("backward", self._backward, lambda: True)
        patches.wrap(context.undo, internals.FUNCTION_BACKWARD, backward)

    def _apply(self, original: Original, cls: type, /, *args: Any, **kwargs: Any) -> Any:
        context, name = self._context, cls.__name__
        arguments = [*args, *kwargs.values()]
        inputs = tensors_in(arguments)
        with internals.unobserved():
            self._graph.adopt(grad_fns(inputs), "")
        call = events.FunctionApply(name, context.site(), cls, arguments, bool(kwargs))
        context.emit(Observer.before_function, call)
        try:
            result = original(cls, *args, **kwargs)
        except Exception as error:
            self._failed(error, cls, arguments, on_instance=False)
            raise
        else:
            call.outputs = outputs = tensors_in([result])
            nodes = self._adopt(call, outputs)
        finally:
            context.emit(Observer.after_function, call)
        with internals.unobserved():
            self._flows.emit(name, call.site.stack, inputs, outputs, nodes)
        return result

    def _adopt(self, call: events.FunctionApply, outputs: list[Tensor]) -> list[LiveNode]:
        with internals.unobserved():
            nodes = self._graph.adopt(grad_fns(outputs), call.name, stack=call.site.stack)
            for node in nodes:
                if node.data.name == f"{call.name}Backward":
                    node.data.function = self._describe(call.cls, call.arguments)
                    call.node = node
        return nodes

    def _call_instance(
        self, original: Original, instance: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        try:
            return original(instance, *args, **kwargs)
        except Exception as error:
            self._failed(error, type(instance), [*args, *kwargs.values()], on_instance=True)
            raise

    def _backward(self, original: Original, ctx: Any, *gradients: Any) -> Any:
        try:
            node = self._graph.find(ctx)
        except RuntimeError:  # a context that was made by hand belongs to no graph
            node = None
        if node is None or node.data.function is None:
            return original(ctx, *gradients)
        call = events.FunctionBackward("backward", self._context.site(), node)
        self._context.emit(Observer.before_function_backward, call)
        node.data.function.returned = None
        result = original(ctx, *gradients)
        with internals.unobserved():
            node.data.function.returned = _values(result if isinstance(result, tuple) else [result])
        return result

    def _describe(self, cls: type, arguments: list[Any]) -> FunctionCall:
        return FunctionCall(
            cls.__name__,
            self._graph.stacks.file_of(cls),
            _values(arguments),
            has_constructor="__init__" in vars(cls),
            under_autocast=internals.is_autocasting(),
        )

    def _failed(self, error: Exception, cls: type, arguments: list[Any], on_instance: bool) -> None:
        with internals.unobserved():
            node = self._graph.placeholder(cls.__name__, self._graph.of(tensors_in(arguments)))
            node.data.function = self._describe(cls, arguments)
            node.data.function.on_instance = on_instance
        failed = events.FailedFunction(cls.__name__, self._context.site(), error, node)
        self._context.emit(Observer.on_failed_function, failed)


def _values(values: Iterable[Any]) -> list[Value]:
    return [
        Value("Tensor", internals.info(value), value.requires_grad)
        if isinstance(value, Tensor)
        else Value(type(value).__name__)
        for value in values
    ]
