"""Notices where values leave the graph, and follows them to the nodes that use them later."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.utils.checkpoint import CheckpointFunction

from explorer.capture import events, internals
from explorer.capture.call_sites import CallSite, Place
from explorer.capture.context import Context, Original
from explorer.capture.graph.modules import LiveCall
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.observer import Observer, for_ops
from explorer.capture.observers.shared.cut_log import CutLog
from explorer.capture.stacks import called_by_user
from explorer.capture.tensors import is_inexact, tensors_in
from explorer.trace import Trace
from explorer.trace.graph import Leaf
from explorer.trace.sections.lineage import Cut

MAX_CUTS = 6  # remembered for one value, the latest ones

_TO_PYTHON = frozenset({"item", "tolist", "numpy", "__float__", "__int__", "__array__"})
_FROM_PYTHON = frozenset({"tensor", "as_tensor", "from_numpy", "asarray"})
_LEGACY_CONSTRUCTOR = re.compile(r"[\w.]*Tensor\(")
_DETACHING = frozenset({"detach", "detach_", "data"})


class _GradOff(NamedTuple):
    """What has turned grad mode off."""

    place: Place
    module_call: LiveCall | None  # that was running
    function: str = ""  # a custom Function, whose forward always runs without grad
    has_node: bool = False  # that Function's call will get one


class Cuts(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._facts = context.graph.storages.facts
        self._log = context.shared(CutLog)
        self._grad_off: _GradOff | None = None
        self._is_paused = False
        self._outer_states: list[tuple[_GradOff | None, bool]] = []  # of those two
        self._is_sampling = False
        self._has_left_torch = False
        # `torch.Tensor([a, b])` shows us only its reads. The next unknown tensor is its result.
        self._unseen_result: Cut | None = None

    def install(self) -> None:
        classes = {cls for cls in vars(torch.distributions).values() if isinstance(cls, type)}
        for cls in classes:
            for name, around in (("sample", self._sample), ("log_prob", self._log_prob)):
                if issubclass(cls, Distribution) and name in vars(cls):
                    self.context.wrap((cls, name), around)

    @for_ops("_set_grad_enabled")
    def before_op(self, op: events.OpStart) -> None:
        if op.args[0]:
            self._grad_off = None
        elif torch.is_grad_enabled():
            self._grad_off = _GradOff(op.site.place, self._graph.modules.current)

    @for_ops(*_TO_PYTHON, "requires_grad")
    def on_op(self, op: events.Op) -> None:
        tensor = op.inputs[0]
        if op.name == "requires_grad":
            for number in self._facts(tensor).cuts if tensor.requires_grad else ():
                self._log.cuts[number].forced_at.add(op.site.stack)
            return
        self._has_left_torch |= tensor.requires_grad or bool(self._facts(tensor).cuts)
        if tensor.requires_grad and not self._is_paused:
            cut, stacks = self._log.add("number", op.name, op.site, [tensor]), self.context.stacks
            frames = stacks.all[cut.stack]
            if frames and _LEGACY_CONSTRUCTOR.match(stacks.text_from(frames[0])):
                self._unseen_result = cut

    def on_data_flow(self, flow: events.DataFlow) -> None:
        """Pass the cuts behind a call's operands on to its results and its nodes."""
        if not self._unseen_result and _stays_in_graph(flow):
            return
        tracked = []
        inherited: tuple[int, ...] = ()
        for index, tensor in enumerate(flow.sources):
            if tensor.requires_grad:
                tracked.append(tensor)
                continue
            storage = flow.source_storages[index]
            if self._unseen_result and storage.born is None:
                storage.cuts, self._unseen_result = (self._unseen_result.id,), None
            if storage.cuts:
                inherited = _joined(inherited, storage.cuts)

        for result, storage, is_new in flow.results:
            if result.requires_grad and not (is_new and result.is_leaf):
                continue
            if cut := self._cut_by(flow, result, tracked):
                storage.cuts = _joined(inherited if is_new else (), (cut.id,))
            elif inherited:
                storage.cuts = inherited
        if inherited:
            self._used_as_constants(flow, inherited)

    def before_data_assignment(self, assignment: events.DataAssignment) -> None:
        """In `p.data = f(p)`, what was cut from `p` is its next value, and no lost gradient."""
        leaf = self._graph.storages.known_leaf(assignment.tensor)
        storage, cuts = self._facts(assignment.data), self._log.cuts
        if leaf is not None:
            storage.cuts = tuple(cut for cut in storage.cuts if leaf.id not in cuts[cut].leaves)

    def before_function(self, call: events.FunctionApply) -> None:
        """Its forward runs without grad. That loses nothing, provided that it gets a node."""
        self._outer_states.append((self._grad_off, self._is_paused))
        has_node = any(tensor.requires_grad for tensor in tensors_in(call.arguments))
        if call.cls is CheckpointFunction:  # it wraps ordinary code, which may store results
            has_node = any(isinstance(x, Tensor) and x.requires_grad for x in call.arguments)
        else:
            self._is_paused |= has_node
        if torch.is_grad_enabled():
            module_call = self._graph.modules.current
            self._grad_off = _GradOff(call.site.place, module_call, call.name, has_node)

    def after_function(self, call: events.FunctionApply) -> None:
        if call.cls is CheckpointFunction and call.node is not None:
            for tensor in call.outputs:
                if tensor.requires_grad or not is_inexact(tensor):
                    self._facts(tensor).cuts = ()
        self._grad_off, self._is_paused = self._outer_states.pop()

    def before_construction(self, construction: events.Construction) -> None:
        self._outer_states.append((self._grad_off, self._is_paused))
        self._is_paused = True

    def after_construction(self, construction: events.Construction) -> None:
        self._grad_off, self._is_paused = self._outer_states.pop()
        tracked = [t for t in tensors_in(construction.args[:1]) if t.grad_fn is not None]
        if tracked and construction.result is not None and not self._is_paused:
            cut = self._log.add("copy", construction.name, construction.site, tracked)
            self._facts(construction.result).cuts = (cut.id,)

    def referenced(self) -> list[LiveNode | Leaf]:
        return [*self._log.nodes, *self._log.leaves.values()]

    def fill(self, trace: Trace) -> None:
        trace.lineage.cuts = dict(enumerate(self._log.cuts))

    def _sample(self, sample: Original, distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
        before = self._is_sampling
        self._is_sampling = before or (torch.is_grad_enabled() and distribution.has_rsample)
        try:
            return sample(distribution, *args, **kwargs)
        finally:
            self._is_sampling = before

    def _log_prob(self, log_prob: Original, distribution: Any, /, *args: Any, **kw: Any) -> Any:
        with internals.unobserved():
            for tensor in tensors_in(args):
                for cut in self._facts(tensor).cuts:
                    self._log.cuts[cut].scored = True
        return log_prob(distribution, *args, **kw)

    def _used_as_constants(self, flow: events.DataFlow, cuts: tuple[int, ...]) -> None:
        for node in flow.nodes:
            if node.leaf is None:
                node.data.constants = cuts
        if any(map(is_inexact, flow.sources)):
            return
        if any(result.is_floating_point() for result, _, _ in flow.results):
            for cut in cuts:
                self._log.cuts[cut].as_value = True

    def _cut_by(self, flow: events.DataFlow, result: Tensor, tracked: list[Tensor]) -> Cut | None:
        """The cut that a call makes by giving a result outside the graph, if it makes one."""
        name, site = flow.name, flow.site
        if name in _FROM_PYTHON and not flow.sources and self._has_left_torch:
            return self._log.add("entry", name, site, [])
        if not tracked or self._is_paused:
            return None
        if self._is_sampling:
            return self._log.add("sample", "sample", site, tracked)
        if not torch.is_grad_enabled():
            return self._cut_without_grad(name, site, tracked)
        if name in _DETACHING:
            if tracked[0].is_leaf and not called_by_user():
                return None  # torch itself detaches parameters to copy or save them
            return self._log.add("detach", name, site, tracked)
        if not is_inexact(result):
            return self._log.add("discrete", name, site, tracked)
        if flow.nodes or name.startswith("broadcast"):
            return None  # another of the call's results carries the gradient
        return self._log.add("copy", name, site, tracked)

    def _cut_without_grad(self, name: str, site: CallSite, tracked: list[Tensor]) -> Cut | None:
        grad_off = self._grad_off
        if grad_off is None:
            return self._log.add("no-grad", name, site, tracked)
        switched_at, _ = grad_off.place
        # A library turned grad off to move, copy or set up parameters, as in `.to()`, if
        # neither the user's code nor any module has been entered since.
        is_there = switched_at == site.stack and grad_off.module_call is self._graph.modules.current
        if is_there and not grad_off.function and all(internals.base(t).is_leaf for t in tracked):
            return None
        # One stretch without grad is one cut. Inference mode makes no call that we see.
        block = None if torch.is_inference_mode_enabled() else grad_off.place
        known = len(self._log.cuts)
        cut = self._log.add("no-grad", name, site, tracked, block)
        if cut.id == known:
            cut.switched_at, cut.function = switched_at, grad_off.function
            cut.is_side_result = grad_off.has_node
        return cut


def _stays_in_graph(flow: events.DataFlow) -> bool:
    """Whether it has no cut behind it and makes none, as is true of most calls."""
    for storage in flow.source_storages:
        if storage.cuts:
            return False
    return flow.call is not None and flow.call.is_tracked


def _joined(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    if not first or first == second:
        return second
    return (*(cut for cut in first if cut not in second), *second)[-MAX_CUTS:]
