"""The sentences and diffs that every form of a report shows."""

from __future__ import annotations

from explorer.intake.magics import as_written
from explorer.intake.notebook import notebook_in
from explorer.intake.places import cell_file
from explorer.intake.script import DRIVER, STAND_INS
from explorer.line_diff import LineMatcher
from explorer.report import Edit, Report
from explorer.summary import light
from explorer.trace import Trace
from explorer.trace.endings import Error
from explorer.trace.graph import Leaf

OUTCOMES = {
    "trains": "verified",
    "reveals-next": "reveals the next fault",
    "not-run": "not verified",
}
MAX_WARNING = 500


def count(number: int, noun: str) -> str:
    if number != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}"


def summary(trace: Trace) -> str:
    if trace.status == "refused":
        return "Not run."
    if trace.status == "stopped" and not trace.iterations:
        return "Nothing was recorded."
    passes, nodes = trace.progress.passes, len(trace.last_graph())
    device = {"cpu": "the CPU", "cuda": "CUDA", "cuda-simulated": "simulated CUDA"}[trace.device]
    if not passes:
        graph = f"{count(nodes, 'node')} behind the last output" if nodes else "no autograd graph"
        return f"No backward pass on {device}; {graph}."
    is_last = not trace.passes or trace.passes[-1].index == passes - 1
    last = "the last" if is_last or not trace.light.iterations else "the last recorded"
    return f"{count(passes, 'backward pass')} on {device}; {count(nodes, 'node')} in {last}."


def no_fault(report: Report) -> str:
    """How the verdict on a run without an alarm begins."""
    if any(each.severity != "note" for each in report.ignored):
        return "No other known fault"
    return "No known fault"


def count_lasting(trace: Trace, leaves: list[Leaf]) -> int:
    """A reentrant checkpoint makes new leaves of its inputs in every pass. They do not count."""
    if all(each.variant == "non-reentrant" for each in trace.checkpoints):
        return len(leaves)
    return sum(x.is_parameter or x.held or x.arrivals > 1 for x in leaves) or len(leaves)


def checked(trace: Trace) -> str:
    """What stands behind "no known fault", for a run with a backward pass."""
    leaves = trace.leaves.values()
    steps = sum(optimizer.steps for optimizer in trace.training.optimizers)
    graded = count_lasting(trace, [leaf for leaf in leaves if leaf.arrivals])
    graded = graded or max(len(backward.returned) for backward in trace.passes)
    updates = "nothing was updated"
    if steps:
        changed = sum(leaf.changed for leaf in leaves if leaf.held)
        updates = f"{count(steps, 'optimizer step')} changed {changed:,}"
    elif changed := sum(leaf.changed for leaf in leaves):
        updates = f"{changed:,} changed by hand"
    gradients = "the gradient" if graded == 1 else "the gradients"
    gradients += f" of {count(graded, 'tensor')}"
    words = f"Checked the graph and {gradients}; {updates}."
    if STAND_INS in trace.sources:
        words += " How well it learns, and faults that depend on the real data, were not judged."
    elif DRIVER in trace.sources or not trace.history.losses:
        words += " How well it learns was not judged."
    return f"{words} {light.coverage(trace)}".strip()


def torch_says(warning: Error) -> str:
    return f"{warning.type}: {clipped(warning.message, MAX_WARNING)}"


def diffs(sources: dict[str, str], edits: list[Edit], context: int = 1) -> dict[str, list[str]]:
    """The hunks for each file that the edits change. A notebook's cells count as files."""
    found = {}
    for edit in edits:
        old = sources.get(edit.file, "")
        before, after = (notebook_in(each, edit.file) for each in (old, edit.source))
        if before is None or after is None:
            has_magics_back = as_written(edit.source) == edit.source
            old = as_written(old) if has_magics_back else old
            found[edit.file] = _hunks(old, edit.source, context)
            continue
        for cell, code in after.cells.items():
            found[cell_file(edit.file, cell)] = _hunks(before.cells.get(cell, ""), code, context)
    return {file: hunks for file, hunks in found.items() if hunks}


def _hunks(old: str, new: str, context: int = 1) -> list[str]:
    """The hunks of a unified diff, without its file header."""
    lines = (text.replace("\r\n", "\n").removesuffix("\n").split("\n") for text in (old, new))
    before, after = lines
    found = []
    for group in LineMatcher(before, after).get_grouped_opcodes(context):
        first, last = group[0], group[-1]
        found.append(f"@@ -{_hunk_range(first[1], last[2])} +{_hunk_range(first[3], last[4])} @@")
        for tag, start, stop, new_start, new_stop in group:
            if tag == "equal":
                found += [f" {line}" for line in before[start:stop]]
            else:
                found += [f"-{line}" for line in before[start:stop]]
                found += [f"+{line}" for line in after[new_start:new_stop]]
    return found


def _hunk_range(start: int, stop: int) -> str:
    if stop == start:
        return f"{start},0"
    return str(stop) if stop == start + 1 else f"{start + 1},{stop - start}"


def source_line(trace: Trace, file: str | None, line: int | None) -> str:
    lines = trace.sources.get(file or "", "").split("\n")
    return as_written(lines[line - 1]).strip() if line and 0 < line <= len(lines) else ""


def clipped(words: str, most: int) -> str:
    return words if len(words) <= most else f"{words[:most]}…"
