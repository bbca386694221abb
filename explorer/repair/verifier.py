"""Judges one edit by its rerun. Whatever cannot be shown counts against the edit."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from explorer.repair.lines import LineMap
from explorer.report import Edit, Finding, Outcome
from explorer.rules import Diagnoses, rule_named
from explorer.rules.base import Diagnosis, listed
from explorer.rules.selection import Selection
from explorer.summary.text import count, count_lasting
from explorer.trace import Trace
from explorer.trace.endings import StopReason
from explorer.trace.graph import Leaf, Progress

_DENIED = re.compile("Permission denied|cannot be opened")
_NO_BACKWARD = "the script never calls `backward`."
STILL_THERE = "the fault is still there in the rerun."


class Verdict(NamedTuple):
    outcome: Outcome | None  # None: the edit is rejected, and `detail` follows "but"
    detail: str
    changes_losses: bool = False
    loss: float = 0  # at the end of the rerun, where that decides between edits
    is_unlearned: bool = False  # better, but no better than a constant: shown if no edit does more


def rejected(reason: str) -> Verdict:
    return Verdict(None, reason)


class Trial:
    def __init__(
        self,
        before: Trace,
        findings: list[Finding],
        diagnosis: Diagnosis,
        shown_at: int,
        edit: Edit,
        after: Trace,
        may_freeze: bool = False,
    ) -> None:
        """`findings` are all of the first run's, and `shown_at` is the iteration of this fault."""
        self._before, self._after, self._may_freeze = before, after, may_freeze
        self._old_findings, self._diagnosis, self._shown_at = findings, diagnosis, shown_at
        self._lines = LineMap(edit.file, before.sources.get(edit.file, ""), edit.source)

    def verdict(
        self, found_after: Diagnoses, selection: Selection, may_be_guess: Callable[[Finding], bool]
    ) -> Verdict:
        before, after, failure = self._before, self._after, self._diagnosis.failure
        findings = [diagnosis.finding for diagnosis in found_after]
        if self._remains(findings):
            return rejected(STILL_THERE)
        if crashed := [each.rule for each in found_after.crashes if selection.includes(each.rule)]:
            rules = listed(sorted(crashed))
            return Verdict("not-run", f"The rerun could not be judged: our rule {rules} crashed.")
        if after.error and after.status == "raised" and _DENIED.search(after.error.message):
            return _unsafe("writes outside Python")

        known = [each.finding for each in found_after if not each.is_traced]
        alarms = [finding for finding in known if finding.severity != "note"]
        alarms = [alarm for alarm in alarms if not self._is_guess(alarm, may_be_guess)]
        new = [alarm for alarm in alarms if not self._was_there(alarm)]
        shown = [each.finding for each in found_after if selection.shows(after, each)]
        new = [alarm for alarm in new if alarm in shown or self._may_be_ours(alarm)]
        if new or (alarms and after.status == "raised"):
            return self._next_finding(new or alarms)
        if after.status == "raised":
            return self._next_error()
        ended_early = after.status != "finished"
        if ended_early and after.iteration_count <= self._shown_at + 2:
            return _too_early(after)
        if not after.passes and before.passes and failure is not None:
            return rejected(f"then {_NO_BACKWARD}")
        if not after.passes and failure is not None:
            return Verdict("not-run", f"The error is gone, but {_NO_BACKWARD}")
        if self._stops_short():
            return Verdict("not-run", "The rerun ended before it got as far as the fault.")
        # Once a transform works, it runs backward passes of its own, which are never recorded.
        expected = {"unseen-backward"} if before.transform_error else set()
        if after.gaps - before.gaps - expected:
            return Verdict("not-run", "Part of the rerun could not be recorded.")

        verdict = _trains(before, after, self._may_freeze)
        if verdict.outcome is None and alarms:
            return self._next_finding(alarms)
        has_learned = any(leaf.changed for leaf in after.leaves.values())
        if verdict.outcome is None and ended_early and not has_learned:
            return _too_early(after)  # a warm-up, perhaps
        return verdict

    def has_as_many_faults(self, found_after: Diagnoses) -> bool:
        """Of this rule on this line. A measured finding reads differently in every run."""
        own = self._diagnosis.finding
        had = sum(_place(old) == _place(own) for old in self._old_findings)
        return sum(self._lines.same(own, new.finding) for new in found_after) >= had

    def _remains(self, findings: list[Finding]) -> bool:
        """Its line may hold several faults of its rule, and one may have hidden the next."""
        own = self._diagnosis.finding
        had = [old.message for old in self._old_findings if _place(old) == _place(own)]
        has = [new for new in findings if self._lines.same(own, new)]
        # Only one warning can give way to another. An error or a note there is the same fault.
        if len(has) >= len(had) and any(each.severity != "warning" for each in (own, *has)):
            return True
        return sum(new.message == own.message for new in has) >= had.count(own.message)

    def _is_guess(self, alarm: Finding, may_be_guess: Callable[[Finding], bool]) -> bool:
        if self._lines.is_new(alarm.file, alarm.line):
            return False
        return may_be_guess(replace(alarm, line=self._lines.before(alarm.file, alarm.line) or 0))

    def _was_there(self, alarm: Finding) -> bool:
        old_alarms = (old for old in self._old_findings if old.severity != "note")
        alike = [old for old in old_alarms if self._lines.same(old, alarm)]
        if self._lines.same(self._diagnosis.finding, alarm):
            return any(old.message == alarm.message for old in alike) or len(alike) > 1
        return bool(alike)

    def _may_be_ours(self, alarm: Finding) -> bool:
        """The user may ignore a fault of their own, but not one that the edit made or moved."""
        if self._before.status == "finished":  # so no error can have hidden it
            return True
        is_same_rule = alarm.rule == self._diagnosis.finding.rule
        return is_same_rule or self._lines.is_new(alarm.file, alarm.line)

    def _stops_short(self) -> bool:
        """A script may finish at once the second time, as when it finds its own results."""
        failure, got = self._diagnosis.failure, self._after.progress
        if failure is None:
            return False
        return got.passes < failure.progress.passes and got.nodes < failure.progress.nodes // 2

    def _next_finding(self, alarms: list[Finding]) -> Verdict:
        """Tell a second fault that was there all along from one that the edit caused."""
        for alarm in alarms:
            if rule_named(alarm.rule).reports_missing_lines:
                continue
            if self._lines.is_new(alarm.file, alarm.line) and not self._was_there(alarm):
                return rejected(f"it brings a fault of its own: {alarm.message}")
        edit_caused_error = self._after.status == "raised" and self._before.status != "raised"
        if self._diagnosis.failure is None and edit_caused_error:
            return rejected(f"the script then fails: {alarms[0].message}")
        return Verdict(
            "reveals-next", f"This fault is gone, and another shows. {alarms[0].message}"
        )

    def _next_error(self) -> Verdict:
        """The same, for an error that no rule explains."""
        before, after, failure = self._before, self._after, self._diagnosis.failure
        error = after.error
        if error is None:
            return rejected("the script then fails.")
        first_line = error.message.partition("\n")[0].rstrip(".")[:200]
        caused = rejected(f"the script then raises {error.type}: {first_line}.")
        if self._lines.is_new(error.file, error.line):
            return caused
        line = self._lines.before(error.file, error.line)
        if failure is None:
            if before.error is None or (before.error.type, before.error.line) != (error.type, line):
                return caused
        elif _progress_at_error(after) <= failure.progress:
            return caused
        missing = re.search(r"(?:name|variable|attribute) '(\w+)'", error.message)
        if missing and missing[1] in self._lines.removed_words:
            return caused
        where = f"line {line}" if line else "the script"
        detail = f"This fault is gone. Further on, {where} raises {error.type}."
        return Verdict("reveals-next", detail)


def _progress_at_error(trace: Trace) -> Progress:
    return trace.failures[-1].progress if trace.failures else trace.progress


def _place(finding: Finding) -> tuple[str, str, int]:
    return finding.rule, finding.file, finding.line


def _unsafe(what_it_does: str) -> Verdict:
    return Verdict("not-run", f"It could not be rerun safely: the script {what_it_does}.")


def _too_early(after: Trace) -> Verdict:
    error = after.error
    if error is not None and error.type == StopReason.BLOCKED:
        return _unsafe(error.message)
    why = error.message if error else ""
    return Verdict("not-run", f"The rerun ended too early to tell. {why}".strip())


def _trains(before: Trace, after: Trace, may_freeze: bool) -> Verdict:
    leaves = list(after.leaves.values())
    if not_finite := [x for x in leaves if x.poisoned or not (x.finite or x.stepped)]:
        return rejected(f"the gradient of {_names(not_finite)} is then not finite.")
    if not after.passes and (changed := sum(leaf.changed for leaf in leaves)):
        # `torch.func` computed the gradients, where no pass is recorded.
        detail = f"In the rerun, the optimizer changed {count(changed, 'tensor')}"
        return Verdict("trains", f"{detail} with finite gradients.")
    if not after.passes:
        return Verdict("not-run", _NO_BACKWARD.capitalize())
    if not any(backward.accumulates for backward in after.passes):
        norms = [norm for each in after.passes for step in each.node_runs for norm in step.received]
        norms += [norm for backward in after.passes for norm in backward.returned]
        if min(filter(None, norms), default=0) <= 0:
            return rejected("the gradients are then zero or not finite.")
        return Verdict("trains", "The rerun gives finite gradients.")

    learning = [leaf for leaf in leaves if leaf.nonzero]
    if not learning:
        return rejected("nothing then gets a gradient.")
    reached = {leaf.name for leaf in leaves if leaf.norms or leaf.stepped}
    # An edit may rename a parameter, so only one that keeps its name can be missed.
    kept = {leaf.name for leaf in leaves if not (may_freeze and leaf.frozen)}
    if missed := [x for x in _should_learn(before, after) if x.name in kept - reached]:
        return rejected(f"no gradient then reaches {_names(missed)}.")
    held = [leaf for leaf in learning if leaf.held]
    if any(leaf.held for leaf in leaves) and not any(leaf.changed for leaf in held):
        return rejected("the optimizer then changes no parameter.")
    cancelled = _with_zero_gradient(after)
    if ignored := [leaf for leaf in held if not leaf.stepped and leaf.id not in cancelled]:
        return rejected(f"no step then applies the gradient of {_names(ignored)}.")

    rerun = "a rerun on simulated CUDA" if after.device == "cuda-simulated" else "the rerun"
    detail = f"In {rerun}, {count(count_lasting(after, learning), 'tensor')} got finite gradients"
    if held:
        detail += f" and the optimizer changed {sum(leaf.changed for leaf in held)}"
    return Verdict("trains", f"{detail}.")


def _with_zero_gradient(trace: Trace) -> set[int]:
    """The leaves of a working optimizer to which a pass gave exactly zero.

    A critic's last bias cancels in its own loss. What the generator's loss leaves in it is cleared.
    """
    working = (each for each in trace.training.optimizers if each.steps > each.empty_steps)
    stepping = {leaf for optimizer in working for leaf in optimizer.leaves}
    steps = (
        step for backward in trace.passes for step in backward.node_runs if step.received == (0,)
    )
    leaves = {trace.nodes[step.node].leaf for step in steps if step.node in trace.nodes}
    return {leaf for leaf in stepping if leaf in leaves}


def _should_learn(before: Trace, after: Trace) -> list[Leaf]:
    """The named leaves that the broken script's losses depended on, if an optimizer holds them."""
    roots = [root for backward in before.passes if backward.accumulates for root in backward.roots]
    used = before.leaves_behind(roots)
    held = {leaf.name for leaf in (*before.leaves.values(), *after.leaves.values()) if leaf.held}
    return [
        leaf
        for leaf in before.leaves.values()
        if leaf.id in used and leaf.name and (leaf.name in held or not held)
    ]


def _names(leaves: list[Leaf]) -> str:
    return listed([leaf.name for leaf in leaves if leaf.name], 2) or "a parameter"
