"""An optimizer's step also applies what another optimizer's backward pass left in `.grad`.

Why it matters: `backward` adds to every leaf that it reaches, whichever optimizer it is meant for.
A discriminator then also learns to be fooled, and an outer loop also follows the inner loss.
Stays quiet when: the gradients are cleared before the optimizer's own pass, or the program reads
them. So it does where the sum may be meant, as for a trunk that several heads share, or a penalty
that has a pass of its own. The two models must feed each other, or one must train in an inner loop.
Fix: call `zero_grad` just before the optimizer's own `backward`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from explorer.rules.base import Diagnosis, listed, quoted, remedy_at, syntax
from explorer.rules.findings import placeholder, warning_at
from explorer.rules.rule import Rule
from explorer.rules.training.evidence.leaks import Leak, leaks
from explorer.summary.light import among_recorded
from explorer.syntax.expressions import last_name, receiver
from explorer.syntax.source import Change, Source
from explorer.trace import Trace
from explorer.trace.sections.training import LoopEvent


class LeakedGradient(Rule):
    name = "leaked-gradient"
    reports_missing_lines = True

    def check(self, trace: Trace) -> Iterator[Diagnosis | None]:
        if trace.status != "raised":
            for leak in leaks(trace):
                yield _diagnose(trace, leak)


def _diagnose(trace: Trace, leak: Leak) -> Diagnosis | None:
    site, other_site = trace.site(leak.own.stack), trace.site(leak.other.stack)
    if site is None:
        return None
    name = _optimizer_name(trace, leak.step)
    step = quoted(trace, trace.site(leak.step.stack), "The step")
    other = quoted(trace, other_site, "a backward pass")
    other_step = quoted(trace, trace.site(leak.other_step.stack), "another optimizer's step")
    names = listed([leaf.name for leaf in leak.leaves if leaf.name], 2) or "its parameters"
    applied = leak.leaves[0].used[leak.other.stack]

    def rewrite(source: Source, call: ast.AST) -> list[list[Change]]:
        if not name or leak.own_accumulates:
            return []
        return [[source.insert_before(source.statement_of(call), f"{name}.zero_grad()")]]

    caption = "adds to another pass's gradients"
    return warning_at(
        site,
        placeholder(trace, "backward", caption, leak.own.stack, leak.roots),
        f"{step} also applies the gradients of {other}, which is there for {other_step}.",
        related=[(other_site, "this pass leaves them"), (trace.site(leak.step.stack), "the step")],
        evidence=[
            f"{applied} such passes left gradients in {names}{among_recorded(trace)}, and nothing"
            " cleared them."
        ],
        advice="Clear this optimizer's gradients just before its own `backward`.",
        remedies=lambda: [remedy_at(trace, site, "Clear them before this pass", rewrite)],
        subject=leak.step.optimizer,
        rests_on=[leak.own.stack, leak.other.stack],
    )


def _optimizer_name(trace: Trace, step: LoopEvent) -> str:
    """In `optimizer.step()` or `scaler.step(optimizer)`."""
    found = syntax(trace, trace.site(step.stack))
    if found is None or not isinstance(call := found[1], ast.Call) or last_name(call) != "step":
        return ""
    owner = call.args[0] if call.args else receiver(call)
    return ast.unparse(owner) if owner else ""
