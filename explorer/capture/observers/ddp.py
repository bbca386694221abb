"""The process group, and what each `DistributedDataParallel` (DDP) waits for and averages."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from explorer.capture import events, internals
from explorer.capture.context import Context, Original
from explorer.capture.observer import Observer, for_ops
from explorer.capture.phases import Phase
from explorer.capture.reducer import Reducer
from explorer.trace import Trace
from explorer.trace.norms import pack_norm
from explorer.trace.sections.distributed import Distributed, Drift, LastArrival

MAX_WRAPPERS = 16
MAX_NAMED = 8


class Ddp(Observer):
    """It listens to gradients and steps only once there is a DDP."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rank = self._world_size = 0
        self._reducers: list[Reducer] = []
        context.levels.stay_full_while(lambda: bool(self._reducers) or self._world_size > 1)
        self._is_listening = False

    def install(self) -> None:
        if not dist.is_available():
            return
        context = self.context
        self._note_group()

        def always() -> bool:
            return not context.has_concluded

        context.wrap(internals.in_c10d("_update_default_pg"), self._set_group, always)
        context.wrap((DistributedDataParallel, "__init__"), self._init)
        context.wrap((internals.c10d().Reducer, "prepare_for_backward"), self._arm, always)

    def on_module_call(self, call: events.ModuleCall) -> None:
        module = call.module
        if isinstance(module, DistributedDataParallel):
            self._after_forward(module, call.site.stack)
        elif self._reducers and torch.is_grad_enabled() and not internals.is_inside_ddp():
            for reducer in self._reducers:
                if id(module) in reducer.modules and not self.context.graph.in_backward:
                    reducer.idle_because = "bypassed", call.site.stack

    def on_failed_module_call(self, call: events.FailedModuleCall) -> None:
        for reducer in self._reducers:
            if reducer.alive() is not call.module:
                continue
            reducer.facts.open_call = call.site.stack
            if "finished reduction" in str(call.error):
                reducer.note_unfinished()  # under `find_unused_parameters` we had assumed the best
                if reducer.facts.unfinished is not None:
                    reducer.facts.unfinished.was_refused = True

    @for_ops("all_reduce", "all_reduce_coalesced", "broadcast", "reduce", "all_gather")
    def on_op(self, op: events.Op) -> None:
        """The script may average the gradients, or now and then the weights, by itself."""
        storages = self.context.graph.storages
        for reducer in self._reducers:
            ddp, drift = reducer.alive(), reducer.facts.drift
            if ddp is None or not (reducer.local or (drift and not drift.averaged_by_hand)):
                continue
            own = [each for p in ddp.parameters() for each in (p, p.grad) if each is not None]
            known = {storages.facts(each).id for each in own}
            for tensor in op.inputs:
                is_flat_copy = tensor.numel() > 1 and tensor.numel() == reducer.size
                if is_flat_copy or storages.facts(tensor).id in known:
                    reducer.local.clear()
                    if drift is not None:
                        drift.averaged_by_hand = True

    def fill(self, trace: Trace) -> None:
        wrappers, running = [], self.context.graph.modules.current
        for reducer in self._reducers:
            missed = reducer.expected - reducer.reached - reducer.ready.keys()
            names = [name for key, name in reducer.names.items() if key in missed]
            wrappers.append(replace(reducer.facts, without_gradient=names))
            if running is not None and running.module.alive() is reducer.alive():
                wrappers[-1].open_call = running.data.stack
        trace.distributed = Distributed(self._rank, self._world_size, wrappers)

    def _note_group(self) -> None:
        if dist.is_initialized():
            self._rank, self._world_size = max(dist.get_rank(), 0), dist.get_world_size()

    def _set_group(self, set_group: Original, /, *args: Any, **kwargs: Any) -> None:
        set_group(*args, **kwargs)
        self._note_group()

    def _init(self, init: Original, ddp: DistributedDataParallel, /, *args: Any, **kw: Any) -> None:
        init(ddp, *args, **kw)
        with internals.unobserved():
            self._add(ddp, self.context.stacks.current())

    def _add(self, ddp: DistributedDataParallel, stack: int | None) -> Reducer | None:
        if not internals.has_native_reducer(ddp):
            return None
        if not self._is_listening:
            self._is_listening, listen = True, self.context.dispatcher.listen
            listen(Observer.before_accumulation, self._before_accumulation)
            listen(Observer.after_backward, self._after_backward)
            listen(Observer.on_failed_backward, self._on_failed_backward)
            listen(Observer.after_step, self._after_step)
            listen(Observer.on_zero_grad, self._on_zero_grad)
        self._reducers = [*self._reducers[1 - MAX_WRAPPERS :], Reducer(ddp, stack, self.context)]
        return self._reducers[-1]

    def _living(self) -> list[Reducer]:
        return [each for each in self._reducers if each.alive() is not None]

    def _arm(self, prepare: Original, native: Any, /, *args: Any, **kwargs: Any) -> None:
        prepare(native, *args, **kwargs)
        for reducer in self._living():
            if reducer.id == id(native):
                reducer.arm()

    def _after_forward(self, ddp: DistributedDataParallel, stack: int) -> None:
        known = next((each for each in self._reducers if each.alive() is ddp), None)
        reducer = known or self._add(ddp, None)
        if reducer is None or not torch.is_grad_enabled():
            return
        reducer.facts.latest_call = stack
        if not ddp.require_backward_grad_sync:
            reducer.idle_because = "no-sync", stack
        elif known is None:
            reducer.arm()

    def _before_accumulation(self, accumulation: events.Accumulation) -> None:
        key = id(accumulation.tensor)
        for reducer in self._reducers:
            counts = reducer.is_armed or accumulation.gradient is not None
            if counts and key in reducer.names and reducer.alive() is not None:
                reducer.take(key, accumulation.backward)

    def _after_backward(self, _end: events.BackwardEnd) -> None:
        for reducer in self._reducers:
            reducer.end_pass()

    def _on_failed_backward(self, failed: events.FailedBackward) -> None:
        """A reentrant checkpoint's own pass fails first, and then the one around it."""
        storages = self.context.graph.storages
        for reducer in self._reducers:
            facts, ddp = reducer.facts, reducer.alive()
            if reducer.latest is not None:
                (key, earlier), reducer.latest = reducer.latest, None
                facts.last_arrival = LastArrival(
                    reducer.names[key],
                    failed.backward.index,
                    None if earlier is None or earlier is failed.backward else earlier.stack,
                    failed.site.phase is Phase.RECOMPUTATION,
                )
            if ddp is not None and internals.broadcasts_buffers(ddp):
                buffers = ddp.module.named_buffers()
                facts.buffers = {storages.facts(each).id: name for name, each in buffers}

    def _after_step(self, step: events.OptimizerEvent) -> None:
        """Not before it, since its closure may make the pass that averages."""
        for reducer in self._reducers:
            if reducer.facts.unfinished is not None:
                reducer.facts.unfinished.was_applied = True
                continue
            stale = [each for each in _held(step.optimizer, reducer) if each.grad is not None]
            if not stale:
                continue
            if reducer.facts.drift is None:
                kind, stack = reducer.local[id(stale[0])]
                names = [reducer.names[id(each)] for each in stale[:MAX_NAMED]]
                gradients = [each.grad for each in stale[:MAX_NAMED] if each.grad is not None]
                norm = sum(float(each.detach().float().norm()) for each in gradients)
                reducer.facts.drift = Drift(kind, stack, step.site.stack, names, pack_norm(norm))
            reducer.facts.drift.steps += 1
            for each in stale:
                del reducer.local[id(each)]

    def _on_zero_grad(self, call: events.ZeroGrad) -> None:
        for reducer in self._reducers:
            for each in _held(call.owner, reducer):
                del reducer.local[id(each)]


def _held(owner: torch.optim.Optimizer | nn.Module, reducer: Reducer) -> list[Tensor]:
    """Those of its parameters whose gradients were not averaged."""
    if not reducer.local:
        return []
    if isinstance(owner, nn.Module):
        parameters: list[Tensor] = list(owner.parameters())
    else:
        parameters = [each for group in owner.param_groups for each in group["params"]]
    return list({id(each): each for each in parameters if id(each) in reducer.local}.values())
