"""Gathers the live records of the kept iterations into the graph part of a `Trace`."""

from __future__ import annotations

from collections.abc import Container, Iterable

from explorer.capture.graph.modules import LiveCall
from explorer.capture.graph.nodes import Graph, LiveNode
from explorer.capture.graph.repeats import TRANSPOSE
from explorer.capture.graph.timeline import LivePass
from explorer.garbage import collector_paused
from explorer.trace import Trace
from explorer.trace.graph import Backward, Iteration, Leaf, NodeRun
from explorer.trace.norms import Norm


@collector_paused()
def add_graph(trace: Trace, graph: Graph, also: Iterable[LiveNode | Leaf]) -> None:
    """Fill in the kept iterations, what is in `also`, and everything that they refer to."""
    pending = [*also, *graph.outputs]
    for iteration in graph.timeline.kept:
        nodes = list(iteration.nodes)
        passes = [_backward(live) for live in iteration.passes]
        trace.iterations.append(Iteration(iteration.index, [n.data.id for n in nodes], passes))
        pending += nodes
        pending += [root for live in iteration.passes for root in live.roots]
    add_nodes(trace, pending)
    trace.outputs = [node.data.id for node in graph.outputs]
    trace.iteration_count = graph.timeline.current.index + 1


def add_nodes(trace: Trace, wanted: Iterable[LiveNode | Leaf], but: Container[int] = ()) -> None:
    """With everything that they refer to."""
    pending = []
    for each in wanted:
        if isinstance(each, Leaf):
            trace.leaves[each.id] = each
        else:
            pending.append(each)
    while pending:
        node = pending.pop()
        data = node.data
        if data.id in trace.nodes or data.id in but:
            continue
        trace.nodes[data.id] = data
        pending += node.parents
        if node.origin is not None:
            pending.append(node.origin)
        if node.leaf is not None:
            trace.leaves[node.leaf.id] = node.leaf
        if data.call not in trace.calls:
            _add_call(trace, node.call)


def _backward(live: LivePass) -> Backward:
    """Goes through the runs from the last, so that a quiet node's receivers come before it."""
    runs: list[NodeRun] = []
    received: dict[int, tuple[Norm, ...]] = {}
    for run in reversed(live.node_runs):
        node, norms = run.node.data, run.sent
        received[node.id] = run.received
        if run.is_quiet:
            if node.name == TRANSPOSE:
                norms = run.received
            else:
                norms = tuple(
                    [received[e[0]][e[1]] if e and e[0] in received else None for e in node.inputs]
                )
        runs.append(NodeRun(node.id, run.received, norms))
    live.data.node_runs = runs[::-1]
    return live.data


def _add_call(trace: Trace, call: LiveCall | None) -> None:
    while call is not None and call.data.id not in trace.calls:
        trace.calls[call.data.id] = call.data
        trace.modules[call.data.module] = call.module.data
        call = call.parent
