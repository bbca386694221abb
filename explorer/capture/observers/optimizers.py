"""What each optimizer holds, what its steps did, and the order of the training loop."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from explorer.capture import events
from explorer.capture.context import Context
from explorer.capture.observer import Observer
from explorer.capture.observers.shared import changes
from explorer.capture.observers.shared.loop_log import LoopLog
from explorer.capture.observers.shared.trained_leaves import TrainedLeaves
from explorer.trace import Trace
from explorer.trace.graph import Leaf
from explorer.trace.sections.training import Optimizer

MAX_OPTIMIZERS = 100


@dataclass(slots=True)
class _LiveOptimizer:
    data: Optimizer
    checksums: dict[int, changes.Checksum]  # before its step, of the leaves that never changed
    # A subclass or a hook may clear the gradients before the step ends. So they are also read
    # earlier, until a step has ended with them in place.
    keeps_gradients: bool = False
    early_norms: dict[int, float] = field(default_factory=dict)  # by leaf


class Optimizers(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._loop = context.shared(LoopLog)
        self._trained = context.shared(TrainedLeaves)
        self._optimizers: list[Optimizer] = []
        self._alive: dict[int, _LiveOptimizer] = {}  # by the id of torch's object
        context.levels.stay_full_while(self._is_idle)

    def on_new_optimizer(self, event: events.OptimizerEvent) -> None:
        self._find_or_add(event)

    def on_zero_grad(self, call: events.ZeroGrad) -> None:
        live = self._alive.get(id(call.owner))
        self._loop.add("zero_grad", call.site, live.data.id if live else None)
        if self.context.phases.steps and live and isinstance(call.owner, torch.optim.Optimizer):
            self._read_early(live, call.owner)

    def before_backward(self, start: events.BackwardStart) -> None:
        if start.backward.accumulates:
            self._loop.add("backward", start.site)

    def before_step(self, step: events.OptimizerEvent) -> None:
        live = self._find_or_add(step)
        for running in self.context.phases.steps[-2:-1]:
            if outer := self._alive.get(running.optimizer):
                live.data.stepped_by = outer.data.id
        live.checksums = {
            leaf.id: changes.checksum(tensor)
            for leaf, tensor in self._held(step.optimizer)
            if not leaf.changed
        }
        live.early_norms = {}
        self._read_early(live, step.optimizer)

    def after_step(self, step: events.OptimizerEvent) -> None:
        """The gradients are read now, because a closure makes them during the step."""
        live, held = self._find_or_add(step), list(self._held(step.optimizer))
        live.data.leaves = [leaf.id for leaf, _ in held]
        norms = self._graph.readings.norms_now(tensor.grad for _, tensor in held)
        if any(norms):
            live.keeps_gradients = True
        elif live.early_norms and _has_moved_any(live, held):
            norms = [live.early_norms.get(leaf.id) for leaf, _ in held]
        for (leaf, tensor), norm in zip(held, norms, strict=True):
            if norm:
                leaf.nonzero = leaf.stepped = True
                self._trained.applied(leaf, norm)
                if leaf.id in live.checksums:
                    leaf.changed = changes.checksum(tensor) != live.checksums[leaf.id]
        live.data.steps += 1
        live.data.empty_steps += not any(norms)
        self._loop.add("step", step.site, live.data.id)

    def after_light_step(self, step: events.OptimizerEvent) -> None:
        (self._alive.get(id(step.optimizer)) or self._find_or_add(step)).data.steps += 1

    def fill(self, trace: Trace) -> None:
        trace.training.optimizers = self._optimizers
        trace.training.events = self._loop.events

    def _is_idle(self) -> bool:
        """Whether none has stepped, or one only without gradients. A light step counts as real."""
        stepping = [live.data for live in self._alive.values() if live.data.steps]
        is_empty = any(each.empty_steps == each.steps for each in stepping)
        return is_empty or (bool(self._alive) and not stepping)

    def _read_early(self, live: _LiveOptimizer, optimizer: torch.optim.Optimizer) -> None:
        if live.keeps_gradients:
            return
        held = list(self._held(optimizer))
        norms = self._graph.readings.norms_now(tensor.grad for _, tensor in held)
        for (leaf, _), norm in zip(held, norms, strict=True):
            if norm:
                live.early_norms[leaf.id] = norm

    def _find_or_add(self, event: events.OptimizerEvent) -> _LiveOptimizer:
        """One that was built before the recording is first seen at its step."""
        key = id(event.optimizer)
        if key not in self._alive:
            held = [leaf for leaf, _ in self._held(event.optimizer)]
            data = Optimizer(
                len(self._optimizers),
                event.site.stack,
                [leaf.id for leaf in held],
                self._graph.storages.leaf_count,
                type=type(event.optimizer).__name__,
            )
            self._graph.unnamed.extend(leaf for leaf in held if not leaf.name)
            if len(self._optimizers) < MAX_OPTIMIZERS:
                self._optimizers.append(data)
            self._alive[key] = _LiveOptimizer(data, {})
            weakref.finalize(event.optimizer, self._alive.pop, key).atexit = False
        return self._alive[key]

    def _held(self, optimizer: torch.optim.Optimizer) -> Iterator[tuple[Leaf, Tensor]]:
        for group in optimizer.param_groups:
            for tensor in group["params"]:
                if not is_lazy(tensor):
                    leaf = self._graph.storages.leaf(tensor)
                    leaf.held, leaf.frozen = True, not tensor.requires_grad
                    self._trained.remember(leaf)
                    yield leaf, tensor


def _has_moved_any(live: _LiveOptimizer, held: list[tuple[Leaf, Tensor]]) -> bool:
    """If not, the gradients were cleared before the update, and not after it."""
    return any(
        leaf.changed or changes.checksum(tensor) != live.checksums.get(leaf.id)
        for leaf, tensor in held
    )
