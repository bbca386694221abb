"""Finds variables that keep the graphs of finished backward passes alive."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import Any

from explorer.capture import events
from explorer.capture.context import Context
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.observer import Observer
from explorer.capture.stacks import user_frames
from explorer.capture.tensors import grad_fns
from explorer.capture.variables import named_tensors, variables
from explorer.trace import Trace
from explorer.trace.sections.failures import Holder
from explorer.trace.sections.light import LEAD
from explorer.trace.sections.retained_graphs import RetainedGraph

MIN_PASSES = 3  # a healthy GAN reaches two
MAX_VISITS = 100_000  # nodes, in one search
MAX_VARIABLES = 20


class RetainedGraphs(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._found: dict[str, tuple[RetainedGraph, LiveNode]] = {}
        self._graph = context.graph
        self._last_pass: int | None = None  # its stack
        self._searched_at = 0  # the number of passes then
        self._levels = context.levels
        self._levels.stay_full_while(lambda: bool(self._found))

    def before_backward(self, start: events.BackwardStart) -> None:
        if not start.trains:
            return
        self._last_pass = start.backward.stack
        if self._is_due():
            self._searched_at = self._graph.training_passes
            for depth, frame in enumerate(user_frames()):
                self._search(variables(frame), depth, start.backward.stack)

    def on_program_end(self, end: events.ProgramEnd) -> None:
        if self._last_pass is not None:
            outermost = len(self._graph.stacks.all[self._last_pass]) - 1
            self._search(end.variables, outermost, self._last_pass)

    def referenced(self) -> list[LiveNode]:
        return [node for _, node in self._found.values()]

    def fill(self, trace: Trace) -> None:
        trace.retained_graphs = [retained for retained, _ in self._found.values()]

    def _is_due(self) -> bool:
        """Search early on, then ever more rarely, and when something new has lasted a while."""
        passes = self._graph.training_passes
        if passes < 8:
            return passes >= MIN_PASSES
        has_doubled = passes.bit_length() > self._searched_at.bit_length()
        return has_doubled or (self._levels.has_been_light and self._levels.stretch == LEAD)

    def _search(self, scope: dict[str, Any], depth: int, stack: int) -> None:
        held: dict[str, tuple[list[str], list[LiveNode]]] = {}
        unseen: dict[str, set[int]] = defaultdict(set)  # the light iterations that a name holds
        for name, containers, _, tensor in named_tensors(
            self._graph.modules.with_framework_model(scope)
        ):
            # `log[3]['loss']` is one of many entries of `log`.
            name, numbered = re.subn(r"\[\d+\].*", "", name)
            containers = ["list", "other"] if numbered else containers
            for node in self._graph.of([tensor]):
                held.setdefault(name, (containers, []))[1].append(node)
            for grad_fn in grad_fns([tensor]) if self._levels.has_been_light else ():
                made_in = self._levels.light_iteration_of(grad_fn)
                if made_in is not None and self._graph.find(grad_fn) is None:
                    unseen[name].add(made_in)
        budget = MAX_VISITS
        recorded: Counter[str] = Counter()  # how many passes each name holds
        for name, (containers, nodes) in held.items():
            passes: dict[int, set[int]] = defaultdict(set)  # by stack
            seen, pending, trained = set(nodes), nodes[:], False
            while pending and len(seen) < budget:
                node = pending.pop()
                if node.leaf is None and node.epoch < self._graph.training_passes:
                    passes[node.data.stack].add(node.epoch)
                    trained |= node.data.first_pass is not None
                fresh = [parent for parent in node.parents if parent not in seen]
                seen.update(fresh)
                pending += fresh
            budget -= len(seen)
            most = max(map(len, passes.values()), default=0)
            recorded[name] = most
            known = self._found.get(name)
            grew = known[0].passes < most if known else len(self._found) < MAX_VARIABLES
            if most >= MIN_PASSES and trained and grew:
                holder = Holder(depth, name, containers, nodes[-1].data.id)
                self._found[name] = RetainedGraph(holder, stack, most, len(seen)), nodes[-1]
        for name, iterations in unseen.items():
            if recorded[name] < MIN_PASSES <= recorded[name] + len(iterations):
                for iteration in sorted(iterations)[:MIN_PASSES]:
                    self._levels.notice("kept-graph", iteration, None)
