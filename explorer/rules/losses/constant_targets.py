"""Every target of the whole run has the same value.

Why it matters: the model lowers its loss by giving that value for any input, so training looks
like a success. A threshold in other units, an integer division or a failed look-up does this.
Stays quiet when: the constant is written out, as with `torch.zeros`; the loss is one of several;
or the predictions are computed from a layer's output, as the scores of a contrastive loss are.
Fix: none is mechanical. Look at how the targets are made.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from explorer.rules.base import Diagnosis, syntax
from explorer.rules.findings import warning_at
from explorer.rules.losses.evidence import paths
from explorer.rules.losses.evidence.calls import Loss, operand_name, trained_losses
from explorer.rules.rule import Rule
from explorer.rules.shared.inputs import origin_of
from explorer.syntax.expressions import last_name
from explorer.syntax.source import walk
from explorer.trace import Trace
from explorer.trace.graph import Frame

MIN_ITERATIONS = 10
MIN_BATCH = 8  # fewer samples may be a test of whether the model can overfit
_CONSTANTS = {"zeros", "ones", "full", "fill", "zero"}
_LAST_STEPS = paths.CASTS | {*paths.NORMALISERS, "log", "squeeze", "view", "reshape", "flatten"}


class ConstantTargets(Rule):
    name = "constant-targets"
    depends_on_input_values = True
    depends_on_targets = True

    def check(self, trace: Trace) -> Iterator[Diagnosis | None]:
        losses = trained_losses(trace)
        if trace.status == "finished" and len(losses) == len(trace.history.losses) == 1:
            yield _diagnose(trace, losses[0])


def _diagnose(trace: Trace, loss: Loss) -> Diagnosis | None:
    call = loss.call
    if not call.target_is_constant or not call.target_is_data or call.first.ignored:
        return None
    if call.iterations < MIN_ITERATIONS or min(call.target[:1], default=0) < MIN_BATCH:
        return None
    if not _is_a_layers_output(trace, loss) or not _is_the_whole_loss(trace, loss):
        return None
    origin = None if call.by_hand else origin_of(trace, loss.frame, 1, "target")
    born = trace.site(call.target_born.stack) if call.target_born else None
    cause = origin.frame if origin else born or loss.frame
    if any(_writes_a_constant(trace, each) for each in (cause, born, loss.frame)):
        return None
    targets = "the targets" if call.by_hand else operand_name(trace, loss.frame, 1, "the targets")
    is_cut_out = call.target_born is not None and call.target_born.op in paths.LAYOUTS - {"float"}
    sampled = " among those that were sampled" if trace.light.iterations else ""
    return warning_at(
        cause,
        loss.node,
        f"Every value in {f'`{origin.name}`' if origin else targets} is the same, so the model"
        " only learns to give that value.",
        related=[(None if is_cut_out else born, "they are computed here"), *loss.lines],
        evidence=[f"No two targets differed{sampled}, in {call.iterations:,} iterations."],
        advice="Check the units, the threshold or the look-up that makes the targets.",
    )


def _is_a_layers_output(trace: Trace, loss: Loss) -> bool:
    """For classes it has a unit for each, unlike scores whose right candidate comes first."""
    layer = paths.way_back(trace, loss.source, _LAST_STEPS)[-1]
    if not layer.op.startswith(("linear", "conv")) or not layer.outputs:
        return False
    units = layer.outputs[0].shape[-1:]
    return loss.call.task != "classes" or (1,) != units == loss.call.prediction[-1:]


def _is_the_whole_loss(trace: Trace, loss: Loss) -> bool:
    """And it trains a model, not an input, as a targeted attack does."""
    later = paths.later_nodes(trace, loss.node)
    if later is None or any(len(set(node.parents)) > 1 for node in later):
        return False
    return any(
        leaf.changed and leaf.is_parameter and leaf.module is not None
        for leaf in trace.leaves.values()
    )


def _writes_a_constant(trace: Trace, frame: Frame | None) -> bool:
    """As `torch.ones_like(x)` and `[0] * n` do."""
    found = syntax(trace, frame)
    if found is None:
        return False
    names = (last_name(call).removeprefix("new_") for call in walk(found[1], ast.Call))
    repeats = (isinstance(each.left, ast.List) for each in walk(found[1], ast.BinOp))
    return any(name.split("_")[0] in _CONSTANTS for name in names) or any(repeats)
