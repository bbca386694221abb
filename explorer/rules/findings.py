"""Builds the diagnoses that a rule returns. `diagnose` fills in the rule's name."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from explorer.report import Finding, Marks, Related, Severity, node_name
from explorer.rules.base import Diagnosis, LazyRemedies
from explorer.trace import Trace
from explorer.trace.graph import Frame, Node
from explorer.trace.sections.failures import Failure

# Another line that matters, and what happened there. One with no frame is left out.
RelatedLine = tuple[Frame | None, str]


def error_at(
    trace: Trace,
    failure: Failure,
    cause: Frame,
    message: str,
    *,
    related: Sequence[RelatedLine] = (),
    surfaced: str = "",
    evidence: Sequence[str] = (),
    advice: str = "",
    remedies: LazyRemedies = list,
) -> Diagnosis:
    """The diagnosis of a failure that began at `cause`.

    The line where it surfaced is added to the related ones, with `surfaced` as its label.
    """
    raised_at = failure.raised_in[0] if failure.raised_in else trace.site(failure.stack)
    label = "the error surfaced here" if failure.backward is None else "backward failed here"
    finding = Finding(
        rule="",
        severity="error",
        message=message,
        node=None if failure.node is None else node_name(failure.node),
        file=cause.file,
        line=cause.line,
        related=related_lines([*related, (raised_at, surfaced or label)]),
        evidence=list(evidence),
        advice=advice,
    )
    columns = cause.column, cause.end_column
    return Diagnosis(finding, remedies, Marks(failure.iteration), failure, columns)


def warning_at(
    cause: Frame,
    node: Node | None,
    message: str,
    *,
    related: Sequence[RelatedLine] = (),
    evidence: Sequence[str] = (),
    advice: str = "",
    remedies: LazyRemedies = list,
    severity: Severity = "warning",
    subject: Hashable = None,
    rests_on: Iterable[int | None] = (),
) -> Diagnosis:
    """The diagnosis of a fault that has no recorded failure. `node` is marked in the graph."""
    elsewhere = [(frame, label) for frame, label in related if frame and frame.line != cause.line]
    finding = Finding(
        rule="",
        severity=severity,
        message=message,
        node=node_name(node.id) if node else None,
        file=cause.file,
        line=cause.line,
        related=related_lines(elsewhere),
        evidence=list(evidence),
        advice=advice,
    )
    columns = cause.column, cause.end_column
    diagnosis = Diagnosis(finding, remedies, columns=columns, subject=subject)
    diagnosis.rests_on = list(rests_on)
    if node and node.leaf is None:
        diagnosis.marks.iteration = node.iteration
    if node and node.caption:
        diagnosis.placeholder = node
    return diagnosis


def placeholder(trace: Trace, name: str, caption: str, stack: int, after: Sequence[Node]) -> Node:
    """A box for a call that made no node, drawn `after` these nodes and in their iteration.

    It is not added to the trace, and has no id until `diagnose` gives it one.
    """
    iteration, call = 0, None
    if after:
        iteration, call = after[0].iteration, after[0].call
    elif trace.passes:
        iteration = trace.passes[-1].iteration
    if all(kept.index != iteration for kept in trace.iterations):
        iteration = trace.iterations[-1].index
    inputs = tuple((parent.id, 0) for parent in after)
    return Node(-1, name, name, stack, iteration, call, inputs, placeholder=True, caption=caption)


def related_lines(lines: Iterable[RelatedLine]) -> list[Related]:
    return [Related(frame.file, frame.line, label) for frame, label in lines if frame]
