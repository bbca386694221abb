"""What a run checked and what it did not. Silence is not health."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from explorer.report import Report
from explorer.source import Source, source_of, walk
from explorer.trace import Trace

MAX_NAMED = 3
_TRAINING_CALLS = {"backward", "fit"}
_TRAINING_NAME = re.compile(r"_?(train|fit)(ing)?(_(step|loop|model|batch|epoch|one_epoch))?")


def limit(report: Report) -> str:
    """Why the lack of a finding proves little, or "" if a whole recording stands behind it."""
    trace = report.trace
    if trace.failed_rules:
        return "The check is incomplete."
    if not trace.passes and trace.has_gap:
        return "The training was not checked."
    if not trace.passes:
        return "No gradient was checked." if trace.nodes else "Nothing was checked."
    return "Only part of the code was checked." if trace.has_gap else ""


def is_all_clear(report: Report) -> bool:
    return report.trace.status == "finished" and not report.alarms and not limit(report)


def note_what_did_not_run(trace: Trace, file: str, driver_line: int | None = None) -> None:
    """Remark on the script's own training code, if the run never reached it."""
    if trace.status != "finished" or trace.has_gap:
        return  # it may have come later, or have run where we could not see
    if any(failure.backward is not None for failure in trace.failures):
        trace.remarks.append("A backward pass raised an error, which the script caught.")
        trace.has_gap = True
    source = source_of(trace, file)
    if source is None:
        return
    ran = {frame.line for stack in trace.stacks for frame in stack if frame.file == file}
    is_only_training = driver_line is not None or not trace.passes
    missed = list(dict.fromkeys(_missed(source, ran, driver_line, is_only_training)))
    trace.remarks += [f"{name} never ran, so it was not checked." for name in missed[:MAX_NAMED]]
    if missed:
        trace.remarks.append("To check that code, make the script reach it.")
        trace.has_gap = True


def _missed(
    source: Source, ran: set[int], driver_line: int | None, is_only_training: bool
) -> Iterator[str]:
    """If the script trained elsewhere, only a whole function that calls `backward` counts."""

    def is_unseen(node: ast.stmt | ast.expr) -> bool:
        is_ours = driver_line is not None and node.lineno >= driver_line
        return not is_ours and ran.isdisjoint(range(node.lineno, (node.end_lineno or 0) + 1))

    functions = [f for f in walk(source.tree, ast.FunctionDef) if f.name != "backward"]
    for call in walk(source.tree, ast.Call):
        if getattr(call.func, "attr", "") not in _TRAINING_CALLS:
            continue
        scope = source.scope(call)
        if not is_only_training and getattr(call.func, "attr", "") != "backward":
            continue
        around = set(source.outward(call))
        if unseen := [
            function for function in functions if function in around and is_unseen(function)
        ]:
            yield _named(unseen[0])
        elif is_only_training and is_unseen(call) and getattr(scope, "name", "") != "backward":
            yield f"The `{ast.unparse(call.func)}` on line {call.lineno}"
    for function in functions if is_only_training else ():
        sets_mode = function.name == "train" and "super()" in ast.unparse(function)
        if _TRAINING_NAME.fullmatch(function.name) and is_unseen(function) and not sets_mode:
            yield _named(function)


def _named(function: ast.FunctionDef) -> str:
    return f"`{function.name}` on line {function.lineno}"
