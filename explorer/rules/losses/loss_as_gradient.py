"""A loss is passed to its own `backward`, which takes it as the gradient to start from.

Why it matters: every gradient is multiplied by the loss, so the steps are too large while the loss
is large, and learning stalls as it falls.
Stays quiet when: nothing is trained on it, or the tensor may be a residual or an activation, for
which this is the gradient of half its square.
Fix: call `backward()` with no argument, on the mean if there is a loss for each sample.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from explorer.rules.base import Diagnosis, remedy_at, syntax
from explorer.rules.findings import warning_at
from explorer.rules.rule import Rule
from explorer.summary.light import among_recorded
from explorer.syntax.expressions import argument, is_library, keyword, last_name, receiver
from explorer.syntax.source import Change, Source
from explorer.trace import Trace
from explorer.trace.graph import Backward, Node

_SAME_VALUE = {"detach", "clone", "data"}
_COMBINING = ("Mean", "Sum", "AddBackward", "Mul", "Div", "Neg", "Squeeze", "View")
_LOSS_TERMS = ("Pow", "Abs", "Log")


class LossAsGradient(Rule):
    name = "loss-as-gradient"

    def check(self, trace: Trace) -> Iterator[Diagnosis | None]:
        for backward in {each.stack: each for each in trace.passes if each.accumulates}.values():
            yield _diagnose(trace, backward)


def _diagnose(trace: Trace, backward: Backward) -> Diagnosis | None:
    site = trace.site(backward.stack)
    found = syntax(trace, site)
    if site is None or found is None or len(backward.roots) != 1:
        return None
    source, call = found
    if not isinstance(call, ast.Call) or last_name(call) != "backward":
        return None
    loss, position, parameter = receiver(call), 0, "gradient"
    if loss is None or is_library(source, loss):
        loss, position, parameter = argument(call, 0, "tensors"), 1, "grad_tensors"
    given = argument(call, position, parameter)
    if loss is None or given is None or ast.unparse(_original(given)) != ast.unparse(loss):
        return None
    root = trace.nodes[backward.roots[0]]
    is_scalar = bool(root.outputs) and math.prod(root.outputs[0].shape) == 1
    if is_scalar and not _is_loss(trace, root):
        return None
    # A detached loss for each sample may be a weight that favours the hard ones.
    if not is_scalar and (not _is_loss_function(root) or _original(given) is not given):
        return None
    applied = max((leaf.used.get(backward.stack, 0) for leaf in trace.leaves.values()), default=0)
    if not applied:
        return None

    def rewrite(source: Source, _call: ast.AST) -> list[list[Change]]:
        if len(call.args) > position + 1:  # the later ones must keep their places
            changes = [source.replace(given, "None")]
        else:
            changes = [source.remove_argument(call, keyword(call, parameter) or given)]
        return [changes if is_scalar else [*changes, source.append(loss, ".mean()")]]

    name = ast.unparse(loss)
    title = "Pass no gradient" if is_scalar else "Take the mean, and pass no gradient"
    return warning_at(
        site,
        root,
        f"`{name}` is passed to its own `backward`, which multiplies every gradient by it.",
        evidence=[f"The gradients of {applied} such passes were applied{among_recorded(trace)}."],
        advice="The argument is the gradient to start from. A loss of one element needs none.",
        remedies=lambda: [remedy_at(trace, site, title, rewrite)],
    )


def _original(value: ast.expr) -> ast.expr:
    """`loss`, for `loss.detach().clone()`."""
    while last_name(value) in _SAME_VALUE:
        owner = value.value if isinstance(value, ast.Attribute) else receiver(value)
        if owner is None:
            break
        value = owner
    return value


def _is_loss_function(node: Node) -> bool:
    return "Loss" in node.name or node.name.startswith(("BinaryCrossEntropy", "KlDiv"))


def _is_loss(trace: Trace, root: Node) -> bool:
    """Whether it only adds up and scales losses, squares, distances or logarithms."""
    pending, seen = [root], {root.id}
    while pending:
        node = pending.pop()
        if _is_loss_function(node) or node.name.startswith(_LOSS_TERMS):
            continue
        if not node.name.startswith(_COMBINING):
            return False
        if node.name.startswith("AddBackward") and None in node.inputs and node is root:
            return False  # a residual: something is compared with a constant
        pending += [trace.nodes[parent] for parent in node.parents if parent not in seen]
        seen.update(node.parents)
    return True
