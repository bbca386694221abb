"""What autocast lowers to half precision, and the copies of weights that it caches meanwhile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from explorer.capture import events, internals
from explorer.capture.context import Context, Original
from explorer.capture.cuda.amp import HALVES, TO_HALF
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.observer import Observer, for_ops
from explorer.capture.observers.shared.failure_log import FailureLog
from explorer.capture.rnn_calls import RNN_OPS
from explorer.capture.tensors import StorageFacts
from explorer.trace import Trace
from explorer.trace.graph import Leaf
from explorer.trace.sections.precision import StaleCast

MAX_LOWERED = 2000
MAX_PLACES = 16


@dataclass(slots=True)
class _Cached:
    version: int
    written_at: int | None = None


class Autocast(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._log = context.shared(FailureLog)
        self._regions: list[int] = []  # the stacks of those that are open, outermost first
        self._cached: dict[StorageFacts, _Cached] = {}
        self._lowered: dict[int, int] = {}
        self._stale: dict[int, StaleCast] = {}  # by region
        self._latest: dict[int, int] = {}  # the iteration of each one's latest use
        self._referenced: list[LiveNode | Leaf] = []
        context.levels.stay_full_while(lambda: bool(self._stale))

    def install(self) -> None:
        self.context.wrap((torch.autocast, "__enter__"), self._enter)
        self.context.wrap((torch.autocast, "__exit__"), self._exit)
        self.context.wrap((torch, "clear_autocast_cache"), self._clear)

    @for_ops(*TO_HALF)
    def on_op(self, op: events.Op) -> None:
        if not self._regions or not op.outputs or op.outputs[0].dtype not in HALVES:
            return
        full = [tensor for tensor in op.inputs if tensor.dtype is torch.float32]
        if not full:
            return
        if len(self._lowered) < MAX_LOWERED:
            self._lowered[op.site.stack] = self._regions[-1]
        if torch.is_autocast_cache_enabled() and op.name not in RNN_OPS:
            for tensor in full:
                if tensor.requires_grad and tensor.is_leaf and internals.base(tensor) is tensor:
                    self._use(op, tensor)

    def on_write(self, write: events.InPlaceWrite) -> None:
        if self._cached and (cached := self._cached.get(write.storage)):
            cached.written_at = write.site.stack

    def before_data_assignment(self, assignment: events.DataAssignment) -> None:
        facts = self._graph.storages.facts
        if self._cached and (cached := self._cached.pop(facts(assignment.tensor), None)):
            cached.written_at = assignment.site.stack
            self._cached[facts(assignment.data)] = cached

    def after_step(self, step: events.OptimizerEvent) -> None:
        for group in step.optimizer.param_groups if self._cached else ():
            for tensor in group["params"]:
                cached = self._cached.get(self._graph.storages.facts(tensor))
                if cached and (
                    tensor.grad is not None or cached.version != internals.version(tensor)
                ):
                    cached.written_at = step.site.stack

    def on_failed_op(self, op: events.FailedOp) -> None:
        self._note_state(op.error)

    def on_failed_module_call(self, call: events.FailedModuleCall) -> None:
        self._note_state(call.error)

    def referenced(self) -> list[LiveNode | Leaf]:
        return self._referenced

    def fill(self, trace: Trace) -> None:
        trace.precision.lowered = dict(self._lowered)
        trace.precision.stale_casts = list(self._stale.values())

    def _enter(self, enter: Original, region: torch.autocast) -> Any:
        result = enter(region)
        self._regions.append(self.context.stacks.current())
        return result

    def _exit(self, leave: Original, /, *args: Any) -> Any:
        del self._regions[-1:]
        if not self._regions:
            self._cached.clear()
        return leave(*args)

    def _clear(self, clear: Original) -> Any:
        self._cached.clear()
        return clear()

    def _note_state(self, error: Exception) -> None:
        failure = self._log.find(error)
        if failure is not None and failure.autocast is None:
            failure.autocast = "off" if self._regions else "outside"
            if internals.is_autocasting():
                failure.autocast = "on"

    def _use(self, op: events.Op, weight: Tensor) -> None:
        storages = self._graph.storages
        cached = self._cached.setdefault(storages.facts(weight), _Cached(internals.version(weight)))
        if cached.written_at is None or not torch.is_grad_enabled():
            return
        leaf, region = storages.leaf(weight), self._regions[0]
        is_simulated = weight.is_cpu and not torch.is_autocast_enabled("cpu")
        if not is_simulated and any(p.leaf is leaf for node in op.nodes for p in node.parents):
            return  # the op has read the weight itself
        if region not in self._stale and len(self._stale) < MAX_PLACES:
            results = [node for node in op.nodes if node.data.result][:1]
            node = results[0].data.id if results else None
            dtype = internals.info(op.outputs[0]).dtype
            stale = StaleCast(region, cached.written_at, op.site.stack, leaf.id, node, dtype)
            self._stale[region] = stale
            self._referenced += [leaf, *results]
            self._graph.timeline.pin()
        iteration = self._graph.timeline.current.index
        if region in self._stale and self._latest.get(region) != iteration:
            self._latest[region] = iteration
            self._stale[region].uses += 1
