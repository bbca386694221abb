"""Finds the recurrent states in a backward pass, and their gradient at each time step."""

from __future__ import annotations

from explorer.recurrence import calls, loops, series
from explorer.recurrence.pass_graph import PassGraph
from explorer.recurrence.rows import Recurrences
from explorer.trace import Trace
from explorer.trace.graph import Backward


def find(trace: Trace, backward: Backward) -> Recurrences:
    """The rows come in the order of the forward pass."""
    graph = PassGraph(trace, backward)
    found, replayed = calls.find(graph)
    found.add(loops.find(graph, replayed))
    found.rows.sort(key=lambda row: row.first.id)
    return found


def exists(trace: Trace, backward: Backward) -> bool:
    """Whether `find` would give a row or an omission. It stops at the first state."""
    graph = PassGraph(trace, backward)
    found, replayed = calls.find(graph)
    return bool(found.rows or found.omissions) or any(series.states(graph, replayed))


def first_training_pass(trace: Trace) -> Backward | None:
    """Or else the first pass of any kind."""
    passes = trace.passes
    return next((each for each in passes if each.accumulates), passes[0] if passes else None)
