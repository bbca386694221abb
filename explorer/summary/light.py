"""What a run that was partly watched lightly leaves open, and how that is said."""

from __future__ import annotations

from explorer.trace import Trace
from explorer.trace.sections.light import SignKind

ADVICE = "`--full` records every iteration."
_WORDS: dict[SignKind, str] = {  # the weightiest first
    "non-finite": "A loss or a gradient stopped being finite",
    "error": "The error came",
    "caught-error": "A model call or a backward pass raised an error",
    "scaler-skips": "The `GradScaler` kept skipping steps",
    "warning": "Torch gave a warning",
    "kept-graph": "A variable kept a graph that was made",
    "first-gradient": "A parameter got its first gradient",
    "new-call": "The graph took a new form",
    "ending": "The script went on computing after its last update",
}
_NO_FAULTS = ("kept-graph", "first-gradient", "new-call", "ending")  # in themselves


def needs_closer_look(trace: Trace) -> bool:
    """The ending of a run that was cut short is only the start of its next iteration."""
    kinds = {sign.kind for sign in trace.light.signs}
    if trace.status != "finished":
        kinds.discard("ending")
    return bool(kinds) or _began_unseen(trace)


def has_non_finite(trace: Trace) -> bool:
    returned = (norm for backward in trace.passes for norm in backward.returned)
    return (
        any(curve.first_non_finite is not None for curve in trace.history.losses)
        or any(not leaf.finite for leaf in trace.leaves.values())
        or any(norm is not None and norm < 0 for norm in returned)
    )


def left_open(trace: Trace, why: str, advice: str = ADVICE) -> Trace:
    """Say what was seen, and `why` there is no full recording of it."""
    order = list(_WORDS)
    signs = sorted(trace.light.signs, key=lambda each: (order.index(each.kind), each.iteration))
    if signs:
        site = trace.site(signs[0].stack)
        where = f", near line {site.line}" if site and len(trace.sources) == 1 else ""
        seen = f"{_WORDS[signs[0].kind]} in iteration {signs[0].iteration + 1:,}{where}"
        lack = "it was not checked" if signs[0].kind in _NO_FAULTS else "the cause was not recorded"
        seen += f". That part of the run was only watched lightly, so {lack}."
    else:
        seen = "The fault may have begun in an earlier iteration, which was only watched lightly."
    trace.remarks.append(f"{seen} {why} {advice}")
    trace.gaps.add("watched-lightly")
    return trace


def coverage(trace: Trace) -> str:
    """A sentence, if not all of the run was recorded in full."""
    if not trace.light.iterations:
        return ""
    full = trace.iteration_count - trace.light.iterations
    return (
        f"Of its {trace.iteration_count:,} iterations, {full:,} were recorded in full and the rest"
        " watched lightly."
    )


def among_recorded(trace: Trace) -> str:
    """Follows a count that only full iterations add to."""
    return ", in the iterations that were recorded in full" if trace.light.iterations else ""


def _began_unseen(trace: Trace) -> bool:
    """Whether the way back from an error or a NaN ends at a tensor that we did not see made."""
    if not trace.light.iterations:
        return False
    in_forward = (each for each in trace.failures if each.fatal and each.backward is None)
    if any(not (step.op or step.is_parameter) for each in in_forward for step in each.steps):
        return True
    for backward in trace.passes:
        for node in (trace.nodes[root] for root in backward.roots):
            if node.non_finite:
                return node.non_finite.in_data and node.iteration >= trace.light.first
        if any((norm or 0) < 0 for run in backward.node_runs for norm in run.received):
            break  # this pass made it
    return False
