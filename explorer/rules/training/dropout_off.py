"""Dropout did nothing in a forward pass that was then trained on.

Why it matters: dropout that is off adds no node and raises no error, but the model trains
without its regularisation. It may be meant, so this is a note.
Stays quiet when: the pass is only evaluated, or nothing before the dropout is being trained.
Fix: `train()` after an evaluation. For `p=0` there is nothing to mend but the number.
"""

from __future__ import annotations

from collections.abc import Iterator

from explorer.report import Related
from explorer.rules.base import Diagnosis, Remedy
from explorer.rules.findings import warning_at
from explorer.rules.rule import Rule
from explorer.rules.shared.training_loop import back_to_training
from explorer.trace import Trace
from explorer.trace.graph import Node
from explorer.trace.sections.dropout import IdleDropout


class DropoutOff(Rule):
    name = "dropout-off"

    def check(self, trace: Trace) -> Iterator[Diagnosis | None]:
        found: dict[tuple[int, str], Diagnosis | None] = {}
        for node, idle, iteration in _idle_dropouts(trace):
            if (idle.stack, idle.why) not in found:
                found[idle.stack, idle.why] = _note(trace, node, idle, iteration)
        if zeros := [note for (_, why), note in found.items() if note and why == "zero"]:
            yield _as_one(zeros)
        yield from (note for (_, why), note in found.items() if why != "zero")


def _idle_dropouts(trace: Trace) -> Iterator[tuple[Node, IdleDropout, int]]:
    """Each one that a training pass ran through, with that pass's iteration, the latest first."""
    for backward in reversed(trace.passes):
        if not backward.accumulates or not trace.idle_dropouts:
            continue
        for run in backward.node_runs:
            if run.node in trace.nodes and run.node in trace.idle_dropouts:
                yield trace.nodes[run.node], trace.idle_dropouts[run.node], backward.iteration


def _as_one(notes: list[Diagnosis]) -> Diagnosis:
    """One setting usually switches off every dropout of a model."""
    first = min(notes, key=lambda note: (note.finding.file, note.finding.line))
    places = {(note.finding.file, note.finding.line) for note in notes}
    for file, line in sorted(places)[1:]:
        first.finding.related.append(Related(file, line, "this one's probability is 0 too"))
    return first


def _note(trace: Trace, node: Node, idle: IdleDropout, iteration: int) -> Diagnosis | None:
    leaves = (trace.nodes[number].leaf for number in trace.behind([node.id]))
    ran, module = trace.site(idle.stack), idle.module
    if ran is None or not any(leaf is not None and trace.leaves[leaf].stepped for leaf in leaves):
        return None
    name, built = "`dropout`", None
    if module is not None and not module.users:
        name, built = f"`{module.path}`", trace.site(module.born)
    cause, reason, advice = {
        "zero": (built, "its probability is 0", "Raise `p` if this layer should regularise."),
        "one-layer": (
            built,
            "an RNN drops out only between its layers, and this has one",
            "Add an `nn.Dropout` after it, or stack layers.",
        ),
        "eval": (
            trace.site(idle.set_at),
            "it ran in eval mode",
            "Call `train()` again after evaluating, unless this part is meant to be frozen.",
        ),
    }[idle.why]

    def remedies() -> Iterator[Remedy]:
        if idle.why == "eval" and idle.set_at is not None:
            yield back_to_training(trace, node, idle.set_at)

    diagnosis = warning_at(
        cause or ran,
        node,
        f"{name} dropped nothing during training: {reason}.",
        related=[(ran, "it passed its input through here")],
        evidence=[
            f"Dropout that is off adds no node, so the tensor keeps `{node.name}` as its `grad_fn`."
        ],
        advice=advice,
        remedies=remedies,
        severity="note",
    )
    diagnosis.marks.iteration = iteration
    diagnosis.columns = (-1, -1)  # the dropouts of one line share a note
    return diagnosis
