"""The order of a `GradScaler`'s calls, and whether each step's gradients have the right scale."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from explorer.capture import events, internals
from explorer.capture.context import Context, Original
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.loss_scales import LossScales
from explorer.capture.observer import Observer, for_ops
from explorer.capture.observers.shared.failure_log import FailureLog
from explorer.capture.stacks import called_by_user
from explorer.trace import Trace
from explorer.trace.graph import Leaf
from explorer.trace.sections.precision import (
    EarlyUpdate,
    LoopCall,
    ScalerCall,
    ScalerFailure,
    WrongScale,
)

MAX_CALLS = 24
MAX_PLACES = 8
MAX_BORN = 100
MAX_DEPTH = 8  # of a scaled loss below the root of a pass


class ScalerOrder(Observer):
    """It listens to the loop only once an enabled scaler exists."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._log = context.shared(FailureLog)
        self._scales = context.shared(LossScales)
        self._is_listening = False
        self._calls: deque[tuple[LoopCall, int, int | None]] = deque(maxlen=MAX_CALLS)
        self._born: dict[int, int] = {}  # by the optimizer's id
        self._depth = 0  # of the scaler's methods that are running
        self._factor: Tensor | None = None  # of the pass that is running
        self._is_plain = False  # that pass starts from a loss that was not scaled
        self._has_scaled_pass = False  # since the last step
        # By leaf, the passes whose gradients it holds.
        self._scaled: dict[int, tuple[int, Tensor]] = {}
        self._plain: dict[int, int] = {}
        self._updated_at: dict[int, int] = {}  # by leaf, an `update` since it got a scaled gradient
        self._early_updates: dict[int, EarlyUpdate] = {}  # by the stack of the `update`
        self._failures: deque[ScalerFailure] = deque(maxlen=MAX_PLACES)
        self._leaves: deque[Leaf] = deque(maxlen=MAX_PLACES)
        self._wrong: dict[tuple[int, int], WrongScale] = {}

    def install(self) -> None:
        for name in ("scale", "unscale_", "step", "update"):
            self.context.wrap((GradScaler, name), partial(self._call, name))
        self.context.wrap((GradScaler, "__init__"), self._init)

    def on_new_optimizer(self, event: events.OptimizerEvent) -> None:
        if len(self._born) == MAX_BORN:
            del self._born[next(iter(self._born))]
        self._born[id(event.optimizer)] = event.site.stack

    def referenced(self) -> list[Leaf]:
        return list(self._leaves)

    def fill(self, trace: Trace) -> None:
        trace.precision.scaler_failures = list(self._failures)
        trace.precision.wrong_scales = list(self._wrong.values())
        trace.precision.early_updates = list(self._early_updates.values())

    def _init(self, init: Original, scaler: GradScaler, /, *args: Any, **kwargs: Any) -> None:
        init(scaler, *args, **kwargs)
        if scaler.is_enabled() and not self._is_listening:
            self._is_listening, listen = True, self.context.dispatcher.listen
            listen(Observer.before_backward, self._before_backward)
            listen(Observer.before_accumulation, self._before_accumulation)
            listen(Observer.on_zero_grad, self._on_zero_grad)
            listen(Observer.before_step, self._before_step)
            listen(Observer.on_write, self._on_write)
            listen(Observer.on_op, self._on_grad)

    def _call(
        self, name: LoopCall, method: Original, scaler: GradScaler, /, *args: Any, **kwargs: Any
    ) -> Any:
        if self._depth or not scaler.is_enabled():
            return method(scaler, *args, **kwargs)
        given = (each for each in (*args, *kwargs.values()) if isinstance(each, Optimizer))
        optimizer, stack = next(given, None), self.context.stacks.current()
        self._depth += 1
        try:
            result = method(scaler, *args, **kwargs)
        except Exception as error:
            with internals.unobserved():
                self._failed(error, name, stack, optimizer)
            raise
        finally:
            self._depth -= 1
        self._calls.append((name, stack, _id_of(optimizer)))
        if name == "update":
            self._updated_at = dict.fromkeys(self._scaled, stack)
        if optimizer is not None:
            with internals.unobserved():
                self._unscaled(optimizer, stack, internals.loss_scale(scaler))
        return result

    def _before_backward(self, start: events.BackwardStart) -> None:
        self._factor = self._scales.factor(_near(start.roots))
        is_loss = all(isinstance(each, Tensor) and each.numel() == 1 for each in start.outputs)
        self._is_plain = is_loss and self._factor is None
        self._has_scaled_pass |= self._factor is not None
        if start.backward.accumulates:
            name: LoopCall = "backward" if self._factor is None else "scaled-backward"
            self._calls.append((name, start.backward.stack, None))

    def _before_accumulation(self, accumulation: events.Accumulation) -> None:
        leaf, stack = accumulation.leaf, accumulation.backward.stack
        if not leaf.held:
            return
        if accumulation.tensor.grad is None:
            self._forget(leaf)
        if self._factor is not None:
            self._scaled[leaf.id] = stack, self._factor
            self._updated_at.pop(leaf.id, None)
        elif self._is_plain:
            self._plain[leaf.id] = stack

    def _on_zero_grad(self, call: events.ZeroGrad) -> None:
        owner = call.owner
        self._calls.append(("zero_grad", call.site.stack, _id_of(owner)))
        for tensor in _parameters(owner) if isinstance(owner, Optimizer) else owner.parameters():
            if leaf := self._graph.storages.known_leaf(tensor):
                self._forget(leaf)

    def _on_write(self, write: events.InPlaceWrite) -> None:
        """The program or a library may unscale by hand. Torch's own clipping does not."""
        if (self._scaled or self._plain) and (called_by_user() or write.site.library_frame):
            self._scaled, self._plain = {}, {}

    @for_ops("grad")
    def _on_grad(self, op: events.Op) -> None:
        if len(op.args) == 2 and isinstance(op.args[1], Tensor):  # `p.grad = p.grad / scale`
            self._scaled, self._plain = {}, {}

    def _before_step(self, step: events.OptimizerEvent) -> None:
        if self._depth:
            return
        self._calls.append(("optimizer", step.site.stack, id(step.optimizer)))
        for leaf in self._with_gradients(step.optimizer):
            if leaf.id in self._scaled:
                backward, factor = self._scaled[leaf.id]
                is_adaptive = "eps" in step.optimizer.defaults
                self._keep(WrongScale(backward, step.site.stack, True, 0, is_adaptive), factor)
            self._forget(leaf)

    def _unscaled(self, optimizer: Optimizer, stack: int, scale: Tensor | None) -> None:
        """A plain pass may start from gradients that a scaled one gave to other tensors."""
        for leaf in self._with_gradients(optimizer):
            if leaf.id in self._plain and (leaf.id in self._scaled or not self._has_scaled_pass):
                self._keep(WrongScale(self._plain[leaf.id], stack, False), scale)
            update = self._updated_at.get(leaf.id) if leaf.id in self._scaled else None
            if update is not None and len(self._early_updates) < MAX_PLACES:
                self._early_updates.setdefault(update, EarlyUpdate(update, stack))
            self._forget(leaf)
        self._has_scaled_pass = bool(self._scaled or self._plain) and self._has_scaled_pass

    def _keep(self, wrong: WrongScale, factor: Tensor | None) -> None:
        key = wrong.backward, wrong.step
        if key not in self._wrong and len(self._wrong) < MAX_PLACES:
            self._wrong[key], readings = wrong, self._graph.readings
            readings.later(partial(_keep_scale, wrong), [readings.value(factor)])

    def _forget(self, leaf: Leaf) -> None:
        self._scaled.pop(leaf.id, None)
        self._plain.pop(leaf.id, None)

    def _with_gradients(self, optimizer: Optimizer) -> Iterator[Leaf]:
        for tensor in _parameters(optimizer) if self._scaled or self._plain else ():
            if tensor.grad is not None:
                yield self._graph.storages.leaf(tensor)

    def _failed(
        self, error: Exception, name: LoopCall, stack: int, optimizer: Optimizer | None
    ) -> None:
        if self._log.find(error):
            return  # the optimizer raised it
        passes = self._graph.timeline.current.passes
        node = self._graph.placeholder(f"scaler.{name}", passes[-1].roots if passes else [])
        self._log.add_tentative(error, node)
        own = _id_of(optimizer)
        earlier = [ScalerCall(n, at, None in (own, of) or of == own) for n, at, of in self._calls]
        failure = ScalerFailure(ScalerCall(name, stack), earlier)
        self._failures.append(failure)
        if optimizer is None:
            return
        storages, tensors = self._graph.storages, list(_parameters(optimizer))
        failure.optimizer_born = self._born.get(id(optimizer))
        failure.has_gradients = any(tensor.grad is not None for tensor in tensors)
        failure.had_gradients = any(storages.leaf(tensor).arrivals for tensor in tensors)
        halves = [t for t in tensors if t.grad is not None and t.grad.dtype is torch.float16]
        if halves:
            leaf, birth = storages.leaf(halves[0]), storages.facts(halves[0]).dtype_born
            failure.half_leaf, failure.half_leaves = leaf.id, len(halves)
            failure.cast_at = birth.stack if birth else leaf.born
            self._leaves.append(leaf)


def _id_of(owner: object) -> int | None:
    return id(owner) if isinstance(owner, Optimizer) else None


def _parameters(optimizer: Optimizer) -> Iterator[Tensor]:
    return (tensor for group in optimizer.param_groups for tensor in group["params"])


def _near(roots: list[LiveNode]) -> set[LiveNode]:
    found, level = set(roots), set(roots)
    for _ in range(MAX_DEPTH):
        level = {parent for node in level for parent in node.parents} - found
        found |= level
    return found


def _keep_scale(wrong: WrongScale, values: list[float | None]) -> None:
    wrong.scale = values[0] if values[0] is not None and abs(values[0]) < 1e30 else 0
