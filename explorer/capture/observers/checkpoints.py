"""Activation checkpoints: which nodes they recompute, and whether they compute the same again.

A hand-written checkpoint is a custom Function that is given one function or module, and calls it
in both directions.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointError, CheckpointFunction

from explorer.capture import events, internals
from explorer.capture.context import Context, Original
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.observer import Observer
from explorer.capture.observers.shared.failure_log import FailureLog
from explorer.capture.phases import code_of
from explorer.capture.recomputation import state
from explorer.capture.recomputation.comparison import Comparison, Parting
from explorer.capture.recomputation.runs import FirstRun, Recomputation, Region
from explorer.capture.recomputation.transcript import Transcript
from explorer.capture.stacks import is_users
from explorer.capture.tensors import StorageFacts, tensors_in
from explorer.trace import Trace
from explorer.trace.graph import Saved
from explorer.trace.sections.checkpoints import (
    CHECKPOINT_INPUT,
    Checkpoint,
    Difference,
    StateChange,
    Variant,
)

MAX_PLACES = 64
MAX_CHANGES = 24
FIRST_PASSES = 8  # are compared, and after them the 16th, the 32nd and so on
MAX_WORK_PER_PASS = 20_000  # objects in snapshots; a call counts as `CALL_WORK`
CALL_WORK = 10
_ATTRIBUTE = "_autograd_explorer_checkpoint"  # of a Function's `ctx`


@dataclass
class _Use:
    """One call of a checkpoint."""

    place: Checkpoint
    region: Region
    first: FirstRun | None  # None unless it is still to be compared
    node: LiveNode | None = None
    has_fast_path: bool = False


class Checkpoints(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._log = context.shared(FailureLog)
        self._places: dict[int, Checkpoint] = {}  # by stack
        self._recomputed: set[int] = set()  # of those stacks
        self._nodes: dict[tuple[int, str], LiveNode] = {}  # that they refer to
        self._applying: list[_Use | None] = []
        self._work = (0, 0)  # a pass, and how much was done for it
        self._backward = 0  # the stack of the pass that is running
        # The latest recomputation, the id of its error, and what would explain a failure.
        self._latest: tuple[_Use, int | None, Difference | None] | None = None
        self._around = frozenset(
            map(id, [*internals.CHECKPOINT_CODES, *internals.RECOMPUTATION_CODES])
        )

    def install(self) -> None:
        self.context.wrap(internals.CHECKPOINT_GENERATOR, self._without_reentry)
        self.context.wrap(internals.FUNCTION_BACKWARD, self._function_backward)

    def before_function(self, call: events.FunctionApply) -> None:
        self._applying.append(None)
        functions = [each for each in call.arguments if callable(each) and type(each) is not type]
        if call.cls is not CheckpointFunction and len(functions) != 1:
            return
        if not (functions and torch.is_grad_enabled() and (entry := code_of(functions[0]))):
            return
        methods = (getattr(call.cls, name) for name in ("forward", "backward"))
        around = frozenset(id(getattr(inspect.unwrap(each), "__code__", None)) for each in methods)
        variant: Variant = "reentrant" if call.cls is CheckpointFunction else "hand-written"
        use = self._applying[-1] = self._begin(variant, Region(around, entry), call.arguments)
        if variant == "reentrant":
            use.place.keeps_rng = bool(call.arguments[1])
        else:
            use.place.function = call.name

    def after_function(self, call: events.FunctionApply) -> None:
        use = self._applying.pop()
        if use is None:
            return
        if use.first is not None:
            self._end(use.first)
            use.first.transcript.results = list(map(use.first.transcript.sample, call.outputs))
        use.node = call.node
        for tensor in call.outputs:
            if call.node is not None and self._graph.of([tensor]) == [call.node]:
                setattr(tensor.grad_fn, _ATTRIBUTE, use)

    def on_fast_path(self, call: events.ModuleCall) -> None:
        for use in filter(None, self._applying):
            use.has_fast_path = True

    def before_backward(self, start: events.BackwardStart) -> None:
        self._backward = start.backward.stack

    def after_backward(self, end: events.BackwardEnd) -> None:
        self._latest = None

    def on_failed_backward(self, failed: events.FailedBackward) -> None:
        latest, self._latest = self._latest, None
        failure = self._log.find(failed.error)
        if latest is None or failure is None:
            return
        use, error_id, difference = latest
        if error_id == id(failed.error) or isinstance(failed.error, CheckpointError):
            use.place.failed_at = failure.stack
            self._keep(use, difference)

    def referenced(self) -> list[LiveNode]:
        return list(self._nodes.values())

    def fill(self, trace: Trace) -> None:
        trace.checkpoints = [
            place
            for stack, place in self._places.items()
            if place.variant != "hand-written" or stack in self._recomputed
        ]

    def _without_reentry(
        self, generator: Original, function: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Torch runs the function between the generator's steps, and later what that is given."""
        if not torch.is_grad_enabled() or self.context.levels.is_light:
            return generator(function, *args, **kwargs)
        with internals.unobserved():
            use = self._begin("non-reentrant", Region(self._around), None)
        use.place.keeps_rng = kwargs.get("preserve_rng_state", not args or args[0] is not False)

        def recompute(*inputs: Any, **options: Any) -> Any:
            with self._recomputing(use):
                return function(*inputs, **options)

        steps = generator(recompute, *args, **kwargs)
        return self._around_first_run(use, [function, *args, kwargs], steps)

    def _around_first_run(self, use: _Use, roots: list[Any], steps: Any) -> Iterator[None]:
        start, shield = self._graph.count, self.context.shield
        inputs: tuple[tuple[Saved, StorageFacts], ...] = ()
        with internals.unobserved(), shield.harmless("checkpoint"):
            use.first = self._first_run(use.region, roots)
            # The checkpoint saves its inputs itself, and checks them when a node needs it.
            storages = self._graph.storages
            inputs = tuple(
                (storages.saved(CHECKPOINT_INPUT, x), storages.facts(x)) for x in tensors_in(roots)
            )
        first = use.first
        try:
            yield from steps
        finally:
            with internals.unobserved(), shield.harmless("checkpoint"):
                if first is not None:
                    self._end(first)
                for node in reversed(self._graph.timeline.current.nodes):
                    if node.data.id < start:
                        break
                    node.data.checkpoint, use.node = use.place.stack, node
                    node.operands += inputs

    def _function_backward(self, backward: Original, ctx: Any, /, *gradients: Any) -> Any:
        use = vars(ctx).get(_ATTRIBUTE)
        with nullcontext() if use is None else self._recomputing(use):
            return backward(ctx, *gradients)

    def _begin(self, variant: Variant, region: Region, roots: Sequence[Any] | None) -> _Use:
        site = self.context.site()
        place = self._places.get(site.stack)
        if place is None:
            place = Checkpoint(site.stack, variant, site.library_frame is not None)
            if len(self._places) < MAX_PLACES:
                self._places[site.stack] = place
        return _Use(place, region, None if roots is None else self._first_run(region, roots))

    def _first_run(self, region: Region, roots: Sequence[Any]) -> FirstRun | None:
        passes = self._graph.passes
        if self._graph.in_backward or (passes >= FIRST_PASSES and passes & (passes - 1)):
            return None
        if self._work[0] == passes and self._work[1] > MAX_WORK_PER_PASS:
            return None
        return FirstRun(self.context, region, state.without_tensors(roots))

    def _end(self, first: FirstRun) -> None:
        first.end()
        passes = self._graph.passes
        done = self._work[1] if self._work[0] == passes else 0
        self._work = passes, done + len(first.before) + CALL_WORK * len(first.transcript.calls)

    @contextmanager
    def _recomputing(self, use: _Use) -> Iterator[None]:
        context, modules = self.context, self._graph.modules
        first, second, between = None, None, {}
        if use.first is not None and use.first.after is not None:
            first, use.first = use.first, None
        if first and first.transcript.is_complete and context.is_watching():
            with internals.unobserved(), context.shield.harmless("checkpoint"):
                between = state.snapshot(first.roots, modules, _sampled(first))
                second = Transcript(self._graph.storages)
        graph_of = None if use.place.variant == "non-reentrant" else use.place.stack
        # A mode would turn off a Transformer's fast path.
        is_followed = second is not None or (graph_of is not None and not use.has_fast_path)
        error_id, nodes = None, self._graph.count
        try:
            with ExitStack() as stack:
                if is_followed and self._graph.in_backward:
                    stack.enter_context(Recomputation(context, use.region, second, graph_of))
                yield
        except Exception as error:
            error_id = id(error)
            raise
        finally:
            with internals.unobserved(), context.shield.harmless("checkpoint"):
                if self._graph.count > nodes or (second and second.calls):
                    self._recomputed.add(use.place.stack)
                if not (self._latest and error_id is not None and self._latest[1] == error_id):
                    self._latest = use, error_id, None
                    if first and second and second.calls and second.is_complete:
                        self._latest = use, error_id, self._compare(use, first, second, between)

    def _compare(
        self, use: _Use, first: FirstRun, second: Transcript, between: state.State
    ) -> Difference | None:
        """Keep a difference that does harm. Return the one that would explain a failure."""
        comparison = Comparison(first.transcript, second, self._graph.readings)
        if use.place.variant == "hand-written" and not comparison.starts_alike():
            return None
        if not use.place.repeated:
            use.place.repeated = self._repeated(first, between)
            if use.place.repeated and use.node is not None:
                use.place.node = self._refer_to(use.node, use, "first")
        harmful, structural = comparison.harmful(), None
        if use.place.variant == "non-reentrant" or second.calls[-1].results is None:
            structural = comparison.structural()  # after the others, torch checks nothing
        if harmful is not None and use.place.difference is None:
            self._keep(use, self._described(use, harmful, first, between))
        parting = structural or harmful
        return parting and self._described(use, parting, first, between)

    def _keep(self, use: _Use, difference: Difference | None) -> None:
        if difference is None:
            return
        use.place.difference = difference
        self._graph.timeline.pin()
        made = (node for node in self._graph.timeline.current.nodes)
        node = next((each for each in made if each.data.id == difference.node), use.node)
        difference.node = None if node is None else self._refer_to(node, use, "difference")

    def _refer_to(self, node: LiveNode, use: _Use, purpose: str) -> int:
        if use.place.stack in self._places:
            self._nodes[use.place.stack, purpose] = node
        return node.data.id

    def _described(
        self, use: _Use, parting: Parting, first: FirstRun, between: state.State
    ) -> Difference:
        call, stacks, write = parting.call, self.context.stacks.all, parting.write
        is_second = parting.aspect == "branch" and parting.before == "second"
        outer = stacks[self._backward if is_second else use.place.stack]
        by_itself = state.changed(first.before, first.after or {})
        paths = [*state.changed(first.before, between), *by_itself]
        changes = {
            path: self._change(first.before[path], between.get(path), path in by_itself)
            for path in paths
            if first.before[path].kind != "random" or path in by_itself
        }
        return Difference(
            parting.aspect,
            call.name,
            call.stack,
            max(len(stacks[call.stack]) - len(outer) - bool(use.place.function), 0),
            self._backward,
            parting.before,
            parting.after,
            written_at=write.stack if write else None,
            by_optimizer=bool(write and write.optimizer),
            by_torch=call.place is None,
            deviation=parting.deviation,
            changes=_one_for_each_name(list(changes.values())),
            node=call.node,
        )

    def _repeated(self, first: FirstRun, between: state.State) -> list[StateChange]:
        """What both runs changed, and not to the same value."""
        after = first.after or {}
        updated = state.changed(first.before, after)
        if not updated:
            return []
        now = state.snapshot(first.roots, self._graph.modules, set(updated))
        found = [
            self._change(between[path], now[path], True)
            for path in updated
            if path in now and path in between and now[path].kind in ("attribute", "variable")
            if state.differ(between[path], now[path]) and state.differ(after[path], now[path])
        ]
        return _one_for_each_name(found)

    def _change(self, old: state.Entry, new: state.Entry | None, by_itself: bool) -> StateChange:
        change = StateChange(old.name, old.kind, by_itself, old.text, new.text if new else "")
        change.is_container = old.is_container
        change.stack = new.stack if new else None
        if old.code is not None and is_users(old.code.co_filename):
            change.function = self.context.stacks.definition(old.code)
        return change


def _sampled(first: FirstRun) -> set[state.Path]:
    return {path for path, entry in (first.after or {}).items() if entry.values is not None}


def _one_for_each_name(changes: list[StateChange]) -> list[StateChange]:
    found: dict[tuple[str, str], StateChange] = {}
    for change in changes:
        if change.name:
            found.setdefault((change.name, change.kind), change)
    return list(found.values())[:MAX_CHANGES]
