"""`zero_grad`, `backward` or `step` is missing, misplaced, never reached, or named but not called.

Why it matters: the loop runs and prints its losses, while the weights stand still, or move by
gradients that pile up or are thrown away.
Stays quiet when: gradients are accumulated over several passes and then applied, or one model's
pass leaves gradients in another that are cleared before its step, as in a GAN.
Fix: add or move the statement.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from explorer.rules.base import (
    Diagnosis,
    Improves,
    Rewriter,
    frame_of,
    listed,
    quoted,
    remedy_at,
    syntax,
)
from explorer.rules.findings import placeholder, warning_at
from explorer.rules.rule import Rule
from explorer.rules.shared import frameworks
from explorer.rules.shared.out_of_place import write_target
from explorer.rules.shared.training_loop import gradients_ready, running_in, statement_in
from explorer.summary.light import among_recorded
from explorer.syntax.expressions import last_name, receiver
from explorer.syntax.source import Change, Source, source_of, variable_at, walk
from explorer.trace import Trace
from explorer.trace.graph import Frame, Leaf
from explorer.trace.sections.training import LoopEvent, Optimizer

# With no step in the whole run:
MANY_LOST = 8  # gradients that were cleared
MANY_PASSES = 32
MAX_ACCUMULATION = 1000  # passes, in a run that was stopped


class StepOrder(Rule):
    name = "step-order"
    reports_missing_lines = True

    def check(self, trace: Trace) -> Iterator[Diagnosis | None]:
        if trace.status == "raised":
            return
        for optimizer in [*trace.training.optimizers, None]:
            loop = _Loop(trace, optimizer)
            yield (
                loop.no_backward()
                or loop.step_not_reached()
                or loop.no_step()
                or loop.empty_steps()
                or loop.no_zero_grad()
                or loop.discarded()
            )

    def ruled_out(self, trace: Trace) -> str:
        has_stepped = any(optimizer.steps for optimizer in trace.training.optimizers)
        return "a missing or misplaced `zero_grad` or `step`" if has_stepped else ""


class _Fix(NamedTuple):
    title: str
    rewrite: Rewriter
    at: Frame | None = None  # None: at the cause
    improves: Improves | None = None


def _without(source: Source, statement: ast.stmt) -> Change:
    """Remove a statement, with the branch that holds nothing else."""
    guard = source.parent(statement)
    if isinstance(guard, ast.If) and guard.orelse == [statement]:
        return Change(source.end(guard.body[-1]), source.end(statement), "")
    is_only = isinstance(guard, ast.If) and [*guard.body, *guard.orelse] == [statement]
    return source.remove(guard if is_only and isinstance(guard, ast.If) else statement)


class _Loop:
    """The training of one optimizer's parameters, or of those that are updated by hand."""

    def __init__(self, trace: Trace, optimizer: Optimizer | None) -> None:
        self._trace, self._optimizer = trace, optimizer
        number = optimizer.id if optimizer else None
        self._steps = [
            e
            for e in trace.training.events
            if e.kind in ("step", "update") and e.optimizer == number
        ]
        self._clears = [
            e
            for e in trace.training.events
            if e.kind == "zero_grad" and e.optimizer in (number, None)
        ]
        self._leaves: list[Leaf] = [
            leaf
            for leaf in trace.leaves.values()
            if leaf.nonzero
            and (leaf.id in optimizer.leaves if optimizer else leaf.stepped and not leaf.held)
        ]
        self._name = self._name_of(optimizer) if optimizer else ""

    def _name_of(self, optimizer: Optimizer) -> str:
        """What the code that steps it calls it, or else the code that made it."""
        trace = self._trace
        if self._steps and frameworks.runs_the_loop(trace, self._steps[0].stack):
            return ""  # the script has no say in this loop
        found = syntax(trace, trace.site(self._steps[0].stack)) if self._steps else None
        if found and isinstance(call := found[1], ast.Call) and (owner := receiver(call)):
            if last_name(owner) == "scaler" and call.args:
                return ast.unparse(call.args[0])
            return ast.unparse(owner)
        built = syntax(trace, trace.site(optimizer.born))
        if built and frameworks.is_lightnings(trace, optimizer.born):
            count = len(trace.training.optimizers)
            return frameworks.lightning_optimizer(built[0], optimizer.id, count)
        return variable_at(trace, optimizer.born)

    def no_backward(self) -> Diagnosis | None:
        trace, optimizer = self._trace, self._optimizer
        if not optimizer or trace.passes or not trace.outputs or not self._steps:
            return None
        if optimizer.empty_steps < optimizer.steps:
            return None
        step = self._steps[0]
        made = [node for node in trace.nodes.values() if node.id < step.before_node]
        used = {parent for node in made for parent in node.parents}
        ends = [n for n in made if n.id not in used and n.outputs and not n.outputs[0].shape]
        # With several scalars, which is the loss and which a metric would be a guess.
        loss = variable_at(trace, ends[0].stack) if len(ends) == 1 else ""

        def rewrite(source: Source, node: ast.AST) -> list[list[Change]]:
            if not loss:
                return []
            return [[source.insert_before(source.statement_of(node), f"{loss}.backward()")]]

        return self._uncalled("backward", step) or self._warn(
            trace.site(step.stack),
            step,
            "The optimizer steps, but `backward` is never called, so there is nothing to apply.",
            f"None of its {optimizer.steps} steps had a gradient.",
            _Fix("Call `backward` first", rewrite),
        )

    def step_not_reached(self) -> Diagnosis | None:
        """Nothing in the run learns, and the step is in the code."""
        trace, optimizer, backward = self._trace, self._optimizer, self._backward()
        if not optimizer or backward is None or any(x.steps for x in trace.training.optimizers):
            return None
        if trace.updates.scaled_steps or any(leaf.changed for leaf in trace.leaves.values()):
            return None
        passes = max(leaf.arrivals for leaf in self._leaves)
        lost = max(sum(leaf.discarded.values()) for leaf in self._leaves)
        enough = MANY_PASSES if trace.status == "finished" else MAX_ACCUMULATION
        if (lost < MANY_LOST and passes < enough) or not all(x.finite for x in self._leaves):
            return None
        site = trace.site(backward.stack)
        found = syntax(trace, site)
        if site is None or found is None:
            return None
        source, names = found[0], self._known_names()
        steps = [each for each in walk(source.tree, ast.Call) if last_name(each) == "step"]
        steps = [each for each in steps if names & set(map(last_name, ast.walk(each)))]
        running = running_in(source, site.file, trace.stacks[backward.stack])
        loops = {each for each in running if isinstance(each, ast.For | ast.While)}
        steps.sort(key=lambda each: -len(loops & {*source.outward(each)}))
        is_near = bool(steps and loops & {*source.outward(steps[0])})
        if not steps or (not is_near and any(leaf.inspected for leaf in self._leaves)):
            return None  # it measures gradients, and its training is switched off
        step = source.statement_of(steps[0])
        guard = source.parent(step)
        evidence = f"In {passes:,} backward passes there was no step, and no weight changed."
        message = f"`{ast.unparse(steps[0])}` is never reached"
        cause: ast.stmt | ast.expr = step
        if isinstance(guard, ast.If) and not running & {*guard.body, *guard.orelse}:
            cause, outcome = guard.test, "false" if step in guard.body else "true"
            test = quoted(trace, frame_of(site.file, cause), "its condition")
            message += f", because {test} is always {outcome}"

        def rewrite(source: Source, node: ast.AST) -> list[list[Change]]:
            listed_passes = sum(event.stack == backward.stack for event in trace.training.events)
            if len(self._clears) < listed_passes - 1:
                return []  # the gradients accumulate, and over how many batches would be a guess
            ready = gradients_ready(source, source.statement_of(node))
            return [[source.insert_after(ready, *source.lines_of(step)), _without(source, step)]]

        fix = _Fix("Step after backward", rewrite, site, "loss")
        return self._warn(frame_of(site.file, cause), backward, f"{message}.", evidence, fix)

    def _known_names(self) -> set[str]:
        """A function that is given the optimizer may have another name for it."""
        own = (event for event in self._clears if event.optimizer is not None)
        calls = (syntax(self._trace, self._trace.site(event.stack)) for event in own)
        names = {last_name(receiver(found[1])) for found in calls if found}
        return {self._name.rpartition(".")[2].partition("(")[0], *names} - {""}

    def no_step(self) -> Diagnosis | None:
        trace, optimizer, backward = self._trace, self._optimizer, self._backward()
        if not optimizer or optimizer.steps or backward is None or trace.status != "finished":
            return None
        if not self._leaves or any(leaf.changed for leaf in self._leaves):
            return None
        if uncalled := self._uncalled("step", backward):
            return uncalled
        short = self._name.rpartition(".")[2]
        calls = [call for _, source in self._sources() for call in walk(source.tree, ast.Call)]
        steps = [call for call in calls if last_name(call) == "step"]
        # A step that is written but not reached, as in a short run with accumulation, is no fault.
        short = short.partition("(")[0]
        written = any(short in map(last_name, ast.walk(call)) for call in steps)
        if written or not short or max(leaf.arrivals for leaf in self._leaves) < 2:
            return None

        def rewrite(source: Source, node: ast.AST) -> list[list[Change]]:
            ready = gradients_ready(source, source.statement_of(node))
            return [[source.insert_after(ready, f"{self._name}.step()")]]

        return self._warn(
            trace.site(backward.stack),
            backward,
            f"Gradients are computed, but `{self._name}.step()` is never called.",
            f"{self._names()} got gradients and never changed.",
            _Fix("Step after backward", rewrite),
            subject=self._name,
        )

    def empty_steps(self) -> Diagnosis | None:
        optimizer, backward = self._optimizer, self._backward()
        if not optimizer or not self._leaves or not self._steps or backward is None:
            return None
        if optimizer.empty_steps < optimizer.steps or any(leaf.changed for leaf in self._leaves):
            return None
        trace, step = self._trace, self._steps[0]
        events = list(
            itertools.dropwhile(lambda event: event is not backward, trace.training.events)
        )
        clear = next((e for e in events if e.kind == "zero_grad" and e in self._clears), None)
        evidence = f"None of the {optimizer.steps} steps had a gradient, and no weight changed."
        if not any(event is step for event in events):
            cause, site = step, trace.site(step.stack)
            message = f"{quoted(trace, site, 'The step')} runs before `backward`, and the gradients"
            message += " are cleared before the next step."
            fix = _Fix("Step after backward", self._move(backward))
        elif clear is not None:
            cause, site = clear, trace.site(clear.stack)
            message = f"{quoted(trace, site, '`zero_grad`')} clears the gradients before the step"
            message += " can use them."
            fix = _Fix("Clear them after the step", self._move(step))
        else:
            return None
        return self._warn(site, cause, message, evidence, fix, subject=step.stack)

    def no_zero_grad(self) -> Diagnosis | None:
        trace, backward = self._trace, self._backward()
        piling = [
            leaf
            for leaf in self._leaves
            if leaf.reused and 2 * leaf.reused >= min(len(self._steps), 200) - 1
        ]
        if not piling or backward is None or not self._steps:
            return None
        if frameworks.runs_the_loop(trace, backward.stack):
            message = "The framework's loop does not clear the gradients between steps."
            evidence = (
                "Look for an override of the method that does, such as `optimizer_zero_grad`."
            )
            no_edit = _Fix("", lambda source, node: [])
            return self._warn(trace.site(backward.stack), backward, message, evidence, no_edit)
        if uncalled := self._uncalled("zero_grad", backward):
            return uncalled
        step = self._steps[0]
        evidence = (
            f"{piling[0].reused} updates of {self._names(piling)} included gradients that had"
        )
        evidence += f" already been applied{among_recorded(trace)}."
        own = [event for event in self._clears if event.optimizer is not None]
        site = trace.site((own[0] if own else backward).stack)
        message = (
            "The gradients are not cleared between steps, so each step also applies the old ones."
        )
        if self._optimizer is None:
            return self._warn(
                trace.site(step.stack),
                step,
                message,
                evidence,
                _Fix("Clear the gradients", self._clear_by_hand),
            )

        def rewrite(source: Source, node: ast.AST) -> list[list[Change]]:
            line, statement = f"{self._name}.zero_grad()", source.statement_of(node)
            if accumulates:
                return [[source.insert_after(statement, line)]]
            return [[source.insert_before(statement, line)]]

        passes = sum(event.stack == backward.stack for event in trace.training.events)
        closure = trace.site(step.stack) in trace.stacks[backward.stack]
        accumulates = passes > len(self._steps) + 1 and not closure
        beside = step if accumulates else backward
        fix = _Fix("Clear the gradients for each step", rewrite, trace.site(beside.stack))
        return self._warn(site, backward, message, evidence, fix, subject=self._name)

    def discarded(self) -> Diagnosis | None:
        trace, backward = self._trace, self._backward()
        if backward is None or not self._steps or not self._clears:
            return None
        if any(leaf.inspected for leaf in self._leaves):
            return None  # the program gathers the gradients itself
        fates = [
            (x.used.get(backward.stack, 0), x.discarded.get(backward.stack, 0))
            for x in self._leaves
            if x.finite
        ]
        if not fates or not all(0 < used <= lost for used, lost in fates):
            return None
        step, clear = self._steps[0], self._clears[0]
        evidence = f"{fates[0][1]} of {sum(fates[0])} gradients were cleared without being applied"
        evidence += f"{among_recorded(trace)}."
        found = syntax(trace, trace.site(step.stack))
        inner = syntax(trace, trace.site(backward.stack))
        if found and inner and found[0].loop(found[1]) is not inner[0].loop(inner[1]):
            message = "The step is outside the loop that calls `zero_grad` and `backward`, so it"
            message += " applies only the last batch."
            fix = _Fix("Step for every batch", self._move(backward))
            return self._warn(trace.site(step.stack), step, message, evidence, fix)
        site = trace.site(clear.stack)
        message = (
            f"{quoted(trace, site, '`zero_grad`')} runs for every batch, so nothing accumulates."
        )
        fix = _Fix("Clear them only after a step", self._move(step))
        return self._warn(site, clear, message, evidence, fix, subject=step.stack)

    def _backward(self) -> LoopEvent | None:
        """The first call of backward that reached these parameters and that a step follows."""
        trace, own = self._trace, {leaf.id for leaf in self._leaves}
        stacks = (
            {b.stack for b in trace.passes if own & trace.leaves_behind(b.roots)} if own else set()
        )
        passes = [
            event
            for event in trace.training.events
            if event.kind == "backward" and event.stack in stacks
        ]
        before = [e for e in passes if self._steps and e.before_node <= self._steps[0].before_node]
        last = next((e for e in passes if before and e.stack == before[-1].stack), None)
        return last or next(iter(passes), None)

    def _names(self, leaves: list[Leaf] | None = None) -> str:
        return (
            listed([leaf.name for leaf in leaves or self._leaves if leaf.name], 2) or "The weights"
        )

    def _sources(self) -> list[tuple[str, Source]]:
        return [
            (file, source)
            for file in self._trace.sources
            if (source := source_of(self._trace, file))
        ]

    def _uncalled(self, method: str, event: LoopEvent) -> Diagnosis | None:
        for file, source in self._sources():
            for statement in walk(source.tree, ast.Expr):
                if isinstance(statement.value, ast.Attribute) and statement.value.attr == method:
                    return self._warn(
                        frame_of(file, statement.value),
                        event,
                        f"`{ast.unparse(statement.value)}` is named but never called.",
                        "Without brackets, the line does nothing.",
                        _Fix("Call it", lambda source, node: [[source.append(node, "()")]]),
                    )
        return None

    def _move(self, target: LoopEvent) -> Rewriter:
        """Move a statement to just after the one that made `target`."""

        def rewrite(source: Source, node: ast.AST) -> list[list[Change]]:
            statement, site = source.statement_of(node), self._trace.site(target.stack)
            block = source.block(statement)
            near = (
                statement_in(block, self._trace, source, site.file, target.stack) if site else None
            )
            places = [source.statement(site) if site else None, near]
            candidates = []
            for place in filter(None, places):
                after = gradients_ready(source, place) if target.kind == "backward" else place
                moved = source.insert_after(after, *source.lines_of(statement))
                candidates.append([source.remove(statement), moved])
            return candidates

        return rewrite

    def _clear_by_hand(self, source: Source, _update: ast.AST) -> list[list[Change]]:
        stacks = dict.fromkeys(step.stack for step in self._steps)
        changes = []
        for _, write in filter(None, (syntax(self._trace, self._trace.site(s)) for s in stacks)):
            name = ast.unparse(write_target(source, write) or write).removesuffix(".data")
            changes.append(source.insert_after(source.statement_of(write), f"{name}.grad = None"))
        return [changes]

    def _warn(
        self,
        site: Frame | None,
        event: LoopEvent,
        message: str,
        evidence: str,
        fix: _Fix,
        subject: Hashable = None,
    ) -> Diagnosis | None:
        """Loops whose faults show in one place are reported apart only if `subject` differs."""
        trace = self._trace
        if site is None:
            return None
        last = trace.passes[-1].roots if trace.passes else trace.outputs
        roots = [trace.nodes[root] for root in last]
        return warning_at(
            site,
            placeholder(trace, event.kind, "the training loop goes wrong here", event.stack, roots),
            message,
            related=[(trace.site(step.stack), "the step") for step in self._steps[:1]],
            evidence=[evidence],
            advice="Each update is `zero_grad()`, then `backward()` once or more, then `step()`.",
            remedies=lambda: [
                remedy_at(trace, fix.at or site, fix.title, fix.rewrite, improves=fix.improves)
            ],
            subject=subject,
        )
