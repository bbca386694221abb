"""A value leaves the graph on its way to the loss, and something fails to learn because of it.

Why it matters: `item`, `detach`, `data`, NumPy, wrapping in a new tensor, `argmax`, comparisons,
integer casts, `round`, grad mode left off, `sample` and `autograd.grad` without `create_graph`
all keep the value and drop the gradient. So does a reentrant checkpoint whose inputs need no grad,
or whose function stores a result or returns it in a dict.
`loss.requires_grad_()` hides the error and trains nothing.
Stays quiet when: there is no harm. Harm is a loss with no graph, a term added to it as a
constant, a parameter in an optimizer that never gets a gradient, a `.grad` that the code reads and
finds empty, a `None` from `allow_unused` that the run fails on or that comes of a forced
`requires_grad`, or a sample that is used without its log-probability.
Fix: keep the value a tensor in the graph. An operation with no slope needs a different loss or a
surrogate, which is your choice to make.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from explorer.rules.base import (
    Diagnosis,
    Remedy,
    failures_saying,
    listed,
    quoted,
    remedy_at,
    result_of,
    syntax,
)
from explorer.rules.findings import RelatedLine, error_at, placeholder, warning_at
from explorer.rules.rule import Rule
from explorer.rules.shared import checkpoints, empty_grads, grad_mode
from explorer.rules.shared.fatal_error import ended_saying, error_line, fatal_error_at
from explorer.rules.training.evidence import graphless
from explorer.rules.training.evidence.cuts import Cuts, choices_to_train
from explorer.rules.training.fixes import keep_in_graph
from explorer.trace import Trace
from explorer.trace.graph import Frame, Node
from explorer.trace.sections.failures import Failure, Operand
from explorer.trace.sections.lineage import Cut

CHECKPOINT = "CheckpointFunction"
_DOES = {
    "detach": "drops the gradient history",
    "copy": "makes a new tensor with no history",
    "number": "turns a tensor into plain numbers",
    "discrete": "gives whole numbers, which have no gradient",
    "no-grad": "switches gradient recording off",
    "sample": "draws without a gradient",
    "grad": "returns a gradient that has no graph of its own",
}
_ADVICE = {
    "discrete": "Compute the loss from the scores before this step, as `cross_entropy` does, or"
    " use a smooth stand-in such as softmax or sigmoid.",
    "no-grad": "Record gradients for the part that should learn. If it is meant to be frozen,"
    " leave its parameters out of the optimizer.",
    "sample": "Use `rsample()`, or weight `log_prob` by the result as REINFORCE does.",
    "grad": "Pass `create_graph=True` to train on a gradient.",
}
_KEEP = "Keep it a tensor, and use torch's operations on it."


class GraphCut(Rule):
    name = "graph-cut"

    def check(self, trace: Trace) -> Iterator[Diagnosis | None]:
        cuts = Cuts(trace)
        for failure in failures_saying(trace, "does not have a grad_fn"):
            yield _no_graph(trace, cuts, failure)
        for failure in failures_saying(trace, "differentiated Tensor"):
            yield _not_an_input(trace, cuts, failure)
        for culprit, leaves in cuts.blocking_cuts():
            harm = f"{listed([leaf.name or 'a parameter' for leaf in leaves], 2)} never"
            harm += " get a gradient" if len(leaves) > 1 else " gets a gradient"
            if isinstance(culprit, Node):
                yield _flat(trace, culprit, harm)
            elif diagnosis := _harmful(trace, cuts, culprit, harm, None):
                if _may_be_meant(trace, cuts, culprit):
                    diagnosis.rests_on = [*choices_to_train(trace, leaves)]
                    if not diagnosis.rests_on:
                        diagnosis.fixed_weights = [leaf.born for leaf in leaves]
                yield diagnosis
        if not trace.lineage.cuts:
            return
        yield from _empty_grads(trace, cuts)
        yield from _unused_inputs(trace, cuts)
        for backward in cuts.passes:
            for cut, node in cuts.constant_terms(backward):
                harm = "this term is added to the loss as a constant, and trains nothing"
                yield _harmful(trace, cuts, cut, harm, node)
            for cut, node in cuts.samples(backward):
                harm = "what is computed from it cannot train the distribution"
                yield _harmful(trace, cuts, cut, harm, node)

    def ruled_out(self, trace: Trace) -> str:
        all_reached = all(x.nonzero_gradient >= x.trainable for x in trace.history.modules)
        return "a cut that keeps the gradient from a parameter" if all_reached else ""


def _may_be_meant(trace: Trace, cuts: Cuts, cut: Cut) -> bool:
    """Whether it is how a model is kept fixed, or made to give targets, while another learns."""
    if not any(leaf.arrivals for leaf in trace.leaves.values()):
        return False
    if cut.kind == "discrete":
        return any(
            cut.id in node.constants and "Loss" in node.name for node in trace.nodes.values()
        )
    found = syntax(trace, trace.site(cut.stack))
    code = ast.unparse(found[0].statement_of(found[1])) if found else ""
    is_plain = ".detach()" in code and "requires_grad" not in code and not cuts.leaves_torch(cut)
    return cut.kind == "no-grad" or (cut.kind == "detach" and is_plain)


def _empty_grads(trace: Trace, cuts: Cuts) -> Iterator[Diagnosis | None]:
    """Code with no optimizer shows by reading `.grad` that it wanted a gradient.

    A `detach` or a `no_grad` may be there to show the `None`, so it counts only if the run fails.
    """
    for at, read in trace.lineage.empty_grads.items():
        leaf = trace.leaves.get(-1 if read.leaf is None else read.leaf)
        if leaf is None or leaf.arrivals or leaf.held or not (read.requires_grad and read.passes):
            continue
        is_fatal = empty_grads.ended_the_run(trace, at)
        if not (is_fatal or empty_grads.was_unexpected(trace, at)):
            continue
        roots = [root for backward in cuts.passes for root in backward.roots]
        for cut in cuts.reaching(roots, (backward.stack for backward in cuts.passes)):
            is_accidental = cut.kind == "copy" or cuts.leaves_torch(cut)
            if leaf.id in cuts.leaves(cut) and (is_fatal or is_accidental):
                harm = f"{quoted(trace, trace.site(at), 'the `.grad` behind it')} stays `None`"
                yield _harmful(trace, cuts, cut, harm, None)
                break


def _unused_inputs(trace: Trace, cuts: Cuts) -> Iterator[Diagnosis | None]:
    """`allow_unused=True` turns the error about a cut into a `None`, or into zeros."""
    for at, call in trace.lineage.unused_inputs.items():
        cut, site = cuts.hiding_an_input(call), trace.site(at)
        if cut is None or site is None or (place := _place(trace, cut)) is None:
            continue
        harm = f"`autograd.grad` on line {site.line} finds no way back to its input"
        if _failed_on_its_result(trace, cuts, at):
            yield fatal_error_at(
                trace,
                place[0],
                f"{place[1]}, so {harm}.",
                related=_forced(trace, cuts, cut),
                evidence=["`allow_unused=True` makes it return `None` instead of raising."],
                advice=_advice(cut),
                remedies=partial(keep_in_graph.remedies, trace, cuts, cut, place[0]),
            )
        elif not call.roots and cut.kind != "discrete":
            yield _harmful(trace, cuts, cut, harm, None)


def _failed_on_its_result(trace: Trace, cuts: Cuts, stack: int) -> bool:
    line = error_line(trace)
    if line is None or not ended_saying(trace, "NoneType"):
        return False
    if not trace.passes or trace.passes[-1].stack != stack:
        return False
    if all(frame.file != line.file for frame in trace.stacks[stack]):
        return False
    flow = cuts.flows.of(stack)
    return any(each.lineno == line.line for each in flow.through)


def _forced(trace: Trace, cuts: Cuts, cut: Cut) -> list[RelatedLine]:
    label = "`requires_grad` is forced on here, which does not bring the graph back"
    return [(trace.site(stack), label) for stack in cuts.forced_flags(cut)[:1]]


def _place(trace: Trace, cut: Cut) -> tuple[Frame, str] | None:
    site = grad_mode.switch(trace, cut.stack, cut.switched_at) if cut.kind == "no-grad" else None
    if cut.function == CHECKPOINT and cut.switched_at is not None:
        site = checkpoints.switch(trace, cut.switched_at)
    site = site or trace.site(cut.stack)
    if site is None:
        return None
    does = _DOES[cut.kind]
    if cut.is_side_result:
        does = "uses reentrant checkpointing, which records no graph for what its function stores"
        does += " or returns in a dict or a list"
    elif cut.function == CHECKPOINT:
        does = "uses reentrant checkpointing, which records no graph when no input requires grad"
    elif cut.function:
        does = f"runs `{cut.function}.forward`, which records no graph when no input requires grad"
    elif cut.kind == "no-grad" and site == trace.site(cut.stack):  # a library's own `no_grad`
        does = "computes its result without a gradient"
    otherwise = "This call" if cut.function else f"`{cut.op}`"
    return site, f"{quoted(trace, site, otherwise)} {does}"


def _advice(cut: Cut) -> str:
    if cut.is_side_result:
        return "Pass `use_reentrant=False`, or return the tensor in the function's tuple."
    if cut.function == CHECKPOINT:
        return "Pass `use_reentrant=False`, or call `requires_grad_()` on one of its inputs."
    if cut.function:
        return "Pass the parameters to `apply`, and return their gradients from `backward`."
    return _ADVICE.get(cut.kind, _KEEP)


def _harmful(trace: Trace, cuts: Cuts, cut: Cut, harm: str, user: Node | None) -> Diagnosis | None:
    place = _place(trace, cut)
    if place is None:
        return None
    sources = [trace.nodes[source] for source in cut.sources[:1]]
    rejoins = [(trace.site(user.stack), "it rejoins the graph here")] if user else []
    return warning_at(
        place[0],
        placeholder(trace, cut.op.strip("_"), "the gradient stops here", cut.stack, sources),
        f"{place[1]}, so {harm}.",
        related=[*rejoins, *_forced(trace, cuts, cut)],
        evidence=[_lost(trace, cuts, cut)],
        advice=_advice(cut),
        remedies=lambda: keep_in_graph.remedies(trace, cuts, cut, place[0]),
    )


def _lost(trace: Trace, cuts: Cuts, cut: Cut) -> str:
    names = sorted({trace.leaves[leaf].name for leaf in cuts.leaves(cut)} - {""})
    return f"The value depends on {listed(names) or 'a tensor that requires grad'}."


def _flat(trace: Trace, node: Node, harm: str) -> Diagnosis | None:
    site = trace.site(node.stack)
    if site is None:
        return None
    title = "Pass the gradient straight through"
    return warning_at(
        site,
        node,
        f"{quoted(trace, site, f'`{node.op}`')} has no slope, so {harm}.",
        evidence=[f"`{node.name}` received a gradient and passed on zeros."],
        advice="Use a straight-through estimator, or a smooth stand-in while training.",
        remedies=lambda: [
            remedy_at(trace, site, title, keep_in_graph.straight_through, keeps_losses=True)
        ],
    )


def _raised(trace: Trace, cuts: Cuts, failure: Failure, cut: Cut, harm: str) -> Diagnosis | None:
    place = _place(trace, cut)
    if place is None:
        return None
    return error_at(
        trace,
        failure,
        place[0],
        f"{place[1]}, so {harm}.",
        evidence=[_lost(trace, cuts, cut)],
        advice=f"{_advice(cut)} `requires_grad_()` on the loss would stop the error"
        " and train nothing.",
        remedies=lambda: keep_in_graph.remedies(trace, cuts, cut, place[0]),
    )


def _no_graph(trace: Trace, cuts: Cuts, failure: Failure) -> Diagnosis | None:
    loss = next((o for o in failure.operands if o.tensor and not o.requires_grad), None)
    suspects = cuts.reaching([], [failure.stack], loss.cuts if loss else ())
    suspects.sort(key=lambda cut: not cuts.leaves(cut) & cuts.learners)
    if suspects:
        diagnosis = _raised(trace, cuts, failure, suspects[0], "the loss has no graph")
        if diagnosis is None or loss is None:
            return diagnosis
        return graphless.from_cut(trace, diagnosis, loss, suspects[0].stack)
    for explain in (graphless.frozen, graphless.constant):
        if loss and (diagnosis := explain(trace, failure, loss)):
            return diagnosis
    frozen = trace.site(trace.lineage.frozen_at)
    if frozen is None:
        return None
    return error_at(
        trace,
        failure,
        frozen,
        "Everything that the loss depends on is frozen here, so it has no graph.",
        advice="Leave `requires_grad` on for the part that should learn, or switch it back on"
        " before its forward pass.",
    )


def _not_an_input(trace: Trace, cuts: Cuts, failure: Failure) -> Diagnosis | None:
    """`autograd.grad` was asked about a tensor that the output was not computed from."""
    backward = trace.backward(failure.backward)
    if backward is None:
        return None
    graph, used = trace.behind(backward.roots), trace.leaves_behind(backward.roots)
    tensors = [operand for operand in failure.operands if operand.tensor]
    for operand in tensors[len(backward.roots) :]:
        if operand.node in graph or (operand.node is None and operand.leaf in used):
            continue
        for cut in cuts.reaching(backward.roots, []):
            behind = operand.node in trace.behind(cut.sources)
            if behind or (operand.node is None and operand.leaf in cuts.leaves(cut)):
                return _raised(
                    trace, cuts, failure, cut, "the output does not lead back to the input"
                )
        copied = graphless.copied(trace, failure, tensors[0], operand)
        return _unused_input(trace, failure, operand) or copied
    return None


def _unused_input(trace: Trace, failure: Failure, operand: Operand) -> Diagnosis | None:
    born = operand.born.stack if operand.born else None
    site = trace.site(born if operand.node is None else trace.nodes[operand.node].stack)
    if site is None or (operand.leaf is not None and trace.leaves[operand.leaf].is_parameter):
        return None
    is_copy = operand.born is not None and operand.born.op == "clone"
    if operand.node is not None:
        message = f"{quoted(trace, site, 'This')} is a new tensor that the output never used."
    elif is_copy:
        message = f"{quoted(trace, site, 'This')} is a copy, and the original went into the model."
    else:
        what = result_of(trace, operand.born.stack, operand.born.op) if operand.born else "It"
        message = f"{what} did not require grad when the output was computed from it."

    def remedies() -> Iterator[Remedy]:
        if operand.node is not None:
            title = "Differentiate by the tensor itself"
            yield remedy_at(trace, trace.site(failure.stack), title, keep_in_graph.original_input)
        elif not is_copy:
            yield remedy_at(trace, site, "Require grad from the start", keep_in_graph.require_grad)

    return error_at(
        trace,
        failure,
        site,
        message,
        advice="Give `autograd.grad` the very tensor that went into the forward pass."
        " `allow_unused=True` would only return `None`.",
        remedies=remedies,
    )
