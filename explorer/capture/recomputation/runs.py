"""One call of a checkpoint: its first run, which the recorder sees, and its recomputation."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from explorer.capture import events, internals
from explorer.capture.context import Context
from explorer.capture.observer import Observer
from explorer.capture.recomputation import state
from explorer.capture.recomputation.transcript import Transcript, may_draw, rng_state
from explorer.capture.stacks import CAPTURE, TORCH
from explorer.capture.tensors import grad_fns, tensors_in
from explorer.trace.sections.failures import Write

_QUERIES = frozenset({"size", "dim", "numel", "__len__", "is_floating_point", "is_complex"})
_OUTSIDE = object()


@dataclass(frozen=True)
class Region:
    """Tells the checkpointed function's own calls from those of the code around it."""

    around: frozenset[int]  # the ids of the code objects that call it
    entry: CodeType | None = None  # its own, if that other code makes torch calls too

    def place(self) -> Hashable:
        """The innermost instruction outside torch, None if there is none, or `_OUTSIDE`."""
        place: Hashable = None
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and id(code := frame.f_code) not in self.around:
            if place is None and not code.co_filename.startswith((TORCH, CAPTURE)):
                place = code.co_filename, frame.f_lineno, frame.f_lasti
            if code is self.entry:
                return place
            frame = frame.f_back
        return place if self.entry is None else _OUTSIDE


class FirstRun:
    """Listens from its construction until `end`."""

    def __init__(self, context: Context, region: Region, roots: Sequence[Any]) -> None:
        self._context, self._region = context, region
        self.roots = roots  # the function and its arguments, which the checkpoint keeps as well
        self.transcript = Transcript(context.graph.storages)
        self.before = state.snapshot(roots, context.graph.modules)
        self.after: state.State | None = None
        self._versions: list[int] = []
        for method, listener in self._listeners():
            context.dispatcher.listen(method, listener)

    def end(self) -> None:
        for method, listener in self._listeners():
            self._context.dispatcher.mute(method, listener)
        modules = self._context.graph.modules
        self.after = state.snapshot(self.roots, modules)
        if updated := state.changed(self.before, self.after):
            self.after = state.snapshot(self.roots, modules, set(updated))

    def _listeners(self) -> list[tuple[Any, Any]]:
        return [
            (Observer.before_op, self._before_op),
            (Observer.on_op, self._on_op),
            (Observer.on_fast_path, self._on_fast_path),
        ]

    def _before_op(self, op: events.OpStart) -> None:
        self._versions = internals.versions(op.inputs)
        if may_draw(op.name):
            self.transcript.rng = rng_state()

    def _on_op(self, op: events.Op) -> None:
        place = self._region.place()
        if place is _OUTSIDE:
            return
        is_attribute = getattr(op.function, "__name__", "") in ("__get__", "__set__")
        written = [] if is_attribute else _written(op.inputs, self._versions)
        if is_attribute and not op.outputs:
            return
        arguments = [*op.args, *op.kwargs.values()]
        call = self.transcript.add(
            op.name, place, op.site.stack, arguments, op.inputs, op.outputs, written
        )
        if call is not None:
            call.node = next((node.data.id for node in op.nodes if node.data.result), None)
            if call.rng is not None and call.rng == rng_state() and not call.has_generator:
                call.rng = None  # it drew nothing

    def _on_fast_path(self, call: events.ModuleCall) -> None:
        self.transcript.is_complete = False


class Recomputation(TorchFunctionMode):
    """The recorder's own mode is off inside backward, so this one stands in for it."""

    def __init__(
        self, context: Context, region: Region, transcript: Transcript | None, graph_of: int | None
    ) -> None:
        """If the nodes that it makes will run, `graph_of` is the stack of their checkpoint."""
        super().__init__()
        self._context, self._region = context, region
        self._transcript, self._graph_of = transcript, graph_of

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name, context = getattr(func, "__name__", ""), self._context
        if is_compiling() or name in _QUERIES or name == "__set__":
            return func(*args, **kwargs)
        inputs, versions = [], []
        if name != "__get__":
            with internals.unobserved(), context.shield.harmless(name):
                inputs = tensors_in((*args, *kwargs.values()))
                versions = internals.versions(inputs)
                self._before(name, args, kwargs)
        try:
            result = func(*args, **kwargs)
        except Exception:
            with internals.unobserved(), context.shield.harmless(name):
                self._after(name, [*args, *kwargs.values()], inputs, versions, None)
            raise
        if name == "__get__":
            if not isinstance(result, Tensor):
                return result
            name, inputs = func.__self__.__name__, [args[0]]
        with internals.unobserved(), context.shield.harmless(name):
            self._after(name, [*args, *kwargs.values()], inputs, versions, tensors_in([result]))
        return result

    def _before(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        transcript = self._transcript
        if transcript is None:
            return
        if may_draw(name):
            transcript.rng = rng_state()
        elif name in ("backward", "grad") and self._region.place() is _OUTSIDE:
            results = tensors_in([*args, *kwargs.values()][:1])
            transcript.results = [transcript.sample(tensor) for tensor in results]

    def _after(
        self,
        name: str,
        arguments: list[Any],
        inputs: list[Tensor],
        versions: list[int],
        outputs: list[Tensor] | None,
    ) -> None:
        if not (inputs or outputs) or self._context.is_out_of_sight():
            return
        place = self._region.place()
        if place is _OUTSIDE:
            return
        graph, written = self._context.graph, _written(inputs, versions)
        stack = graph.stacks.current()
        if outputs is not None:
            outputs += written
        if self._graph_of is not None and outputs:
            self._note_writes(name, stack, inputs, versions)
            for node in graph.adopt(grad_fns(outputs), name, stack=stack):
                if node.leaf is None:
                    node.data.checkpoint = self._graph_of
        if self._transcript is not None:
            self._transcript.add(name, place, stack, arguments, inputs, outputs, written)

    def _note_writes(
        self, name: str, stack: int, inputs: list[Tensor], versions: list[int]
    ) -> None:
        graph = self._context.graph
        for tensor, before in zip(inputs, versions, strict=False):
            if (now := internals.version(tensor)) != before and tensor.requires_grad:
                write = Write(name, stack, graph.modules.running, (before, now), graph.count)
                graph.storages.facts(tensor).add(write)


def _written(inputs: list[Tensor], versions: list[int]) -> list[Tensor]:
    pairs = zip(inputs, versions, strict=False)
    return [tensor for tensor, version in pairs if internals.version(tensor) != version]
