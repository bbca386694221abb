"""A report as an exercise draws it: the graph and its gradients, and nothing that we concluded."""

from __future__ import annotations

from msgspec.structs import replace

from explorer.report import Report
from explorer.trace import Trace
from explorer.trace.graph import Iteration
from explorer.trace.sections.values import RunValues, Values


def without_findings(report: Report) -> Report:
    trace = report.trace
    nodes = {number: node for number, node in trace.nodes.items() if not node.caption}

    def plain(iteration: Iteration) -> Iteration:
        """The node at which backward failed keeps what it received, and is not marked."""
        passes = [
            replace(
                backward,
                node_runs=[replace(step, sent=step.sent or ()) for step in backward.node_runs],
            )
            for backward in iteration.passes
        ]
        return Iteration(iteration.index, [n for n in iteration.nodes if n in nodes], passes)

    iterations = [plain(iteration) for iteration in trace.iterations]
    trace = replace(trace, nodes=nodes, iterations=iterations)
    trace.failures, trace.function_uses, trace.remarks = [], [], []
    trace.values = _without_evidence(report.trace)
    return replace(report, trace=trace, findings=[], marks=[], operands=[])


def _without_evidence(trace: Trace) -> Values:
    """Numbers that were kept only for a fault would mark its place."""
    values = trace.values
    runs = {
        backward: {node: run for node, run in runs.items() if node not in values.of_faults}
        for backward, runs in values.runs.items()
    }
    for failure in trace.failures:
        if failure.backward in runs and failure.node in runs[failure.backward]:
            run = runs[failure.backward][failure.node]
            runs[failure.backward][failure.node] = run if run.sent else RunValues(run.received)
    results = {node: each for node, each in values.results.items() if node not in values.of_faults}
    return replace(values, results=results, runs=runs, of_faults=set())
