"""Finds the recorded values and gradients of the nodes in one view."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from explorer.trace.graph import Backward
from explorer.trace.norms import Norm
from explorer.trace.sections.values import RunValues
from explorer.view.folding.overlay import Overlay
from explorer.view.scene.figures import MAX_INLINE, Cells, cells_of


class Recorded:
    """Nodes go by their positions, and tensors by their indices in `Values.tensors`."""

    def __init__(self, overlay: Overlay) -> None:
        self.overlay, self.graph = overlay, overlay.graph
        self.values = overlay.graph.trace.values
        self._cells: dict[int, Cells] = {}

    def cells(self, tensor: int) -> Cells:
        if tensor not in self._cells:
            self._cells[tensor] = cells_of(self.values.tensors[tensor])
        return self._cells[tensor]

    def is_whole(self, tensor: int) -> bool:
        return self.values.tensors[tensor].summary is None

    def is_small(self, tensor: int) -> bool:
        """Whether it may fit on a box."""
        return math.prod(self.values.tensors[tensor].tensor.shape) <= MAX_INLINE

    def crossings(self, edges: Iterable[int], backward: int) -> dict[int, int | None]:
        """For each of these edges that a gradient crossed, that gradient if it was kept."""
        graph, found = self.graph, {}
        for edge in edges:
            consumer = int(graph.consumers[edge])
            index = edge - int(graph.first_edge[consumer])
            norms = self._norms_sent[backward].get(graph.nodes[consumer].id) or ()
            if index < len(norms) and norms[index] is not None:
                run = self.runs.get(consumer, {}).get(backward)
                found[edge] = run.sent.get(index) if run else None
        return found

    @cached_property
    def _norms_sent(self) -> list[dict[int, tuple[Norm, ...] | None]]:
        passes = self.graph.iteration.passes
        return [{run.node: run.sent for run in backward.node_runs} for backward in passes]

    @cached_property
    def results(self) -> dict[int, dict[int, int]]:
        """For each node or leaf with a value, the tensor of each output."""
        graph, position = self.graph, self.graph.position
        found = {position[n]: each for n, each in self.values.results.items() if n in position}
        leaves = self.values.leaves.get(graph.iteration.index, {})
        for at in range(graph.size, len(graph.nodes)):
            if (leaf := graph.leaf_at(at).id) in leaves:
                found[at] = {0: leaves[leaf]}
        return found

    @cached_property
    def runs(self) -> dict[int, dict[int, RunValues]]:
        """For each node, its run in each of the iteration's passes."""
        found: dict[int, dict[int, RunValues]] = defaultdict(dict)
        for index, backward in enumerate(self.graph.iteration.passes):
            for node, run in self._until_failure(backward).items():
                if node in self.graph.position:
                    found[self.graph.position[node]][index] = run
        return dict(found)

    @cached_property
    def by_box(self) -> dict[int, dict[int, list[int]]]:
        """For each box and moment, the nodes that stand for it, with numbers or without.

        Those of a closed group are the ones whose results leave it, or else its leaves.
        """
        graph, overlay = self.graph, self.overlay
        stands = np.zeros(len(graph.nodes), bool)
        stands[graph.producers[overlay.links[1] >= 0]] = True
        stands[[graph.position[root] for root in graph.roots]] = True
        has_numbers = {int(overlay.box_of[at]) for at in (*self.results, *self.runs)} - {-1}
        found = {}
        for box in sorted(has_numbers):
            members, span = overlay.members[box], overlay.boxes[box].span
            if span.kind in ("node", "leaf", "tensors"):
                chosen = members
            else:
                inner = members[members < graph.size]
                chosen = inner[stands[inner]]
                if not len(chosen):
                    chosen = inner[overlay.drawn_at[inner] == span.end - 1]
            moments: dict[int, list[int]] = defaultdict(list)
            for at, moment in zip(chosen.tolist(), overlay.moments[chosen].tolist(), strict=True):
                moments[moment].append(at)
            found[box] = dict(moments)
        return found

    def _until_failure(self, backward: Backward) -> dict[int, RunValues]:
        """A simulated pass goes on past the node at which a GPU would have stopped."""
        runs = self.values.runs.get(backward.index, {})
        failures = self.graph.trace.failures
        ends = {f.node for f in failures if f.predicted and f.backward == backward.index}
        if not ends:
            return runs
        reached = {}
        for node in (each.node for each in backward.node_runs):
            if node in runs:
                run = runs[node]
                reached[node] = RunValues(run.received, saved=run.saved) if node in ends else run
            if node in ends:
                break
        return reached
