"""One check: the runs that it makes, and the way from a run to its findings and fixes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from explorer import repair
from explorer.driver import blame, misspelling
from explorer.driver.guess import Proposal
from explorer.driver.trust import Trust, discount_missing_attribute
from explorer.intake import Script
from explorer.intake.renumber import for_user
from explorer.pipeline import preview
from explorer.repair.reporting import report_of
from explorer.report import DriverChoice, Finding, Report
from explorer.rules import Crash, diagnose
from explorer.rules.base import Diagnosis
from explorer.rules.diagnosing import is_last_resort, supersedes
from explorer.rules.selection import EVERY_RULE, Selection
from explorer.runner import Rerun, Watch, gpu_errors
from explorer.runner.job import DeviceChoice
from explorer.runner.one_real_run import OneRealRun
from explorer.summary import coverage
from explorer.trace import Trace
from explorer.trace.endings import STOPPED_BY_USER


class Attempt(NamedTuple):
    """A script, with whatever we have supplied so far, and its run."""

    script: Script
    trace: Trace


@dataclass
class Check:
    runner: OneRealRun
    device: DeviceChoice
    watch: Watch
    choice: DriverChoice = field(default_factory=DriverChoice)
    before_reruns: Callable[[Report], None] = lambda _: None
    selection: Selection = EVERY_RULE
    stand_ins: str | None = None  # the user's own, to which we may add; None if we may supply none
    before_experiments: Callable[[Report], None] | None = None

    def run(self, script: Script) -> Trace:
        if self.before_experiments is not None:
            self.watch.on_early_trace = partial(self._preview, script)
        try:
            trace = self.runner.run(script, self.device, self.watch)
        finally:
            self.watch.on_early_trace = None
        discount_missing_attribute(script, trace)
        return trace

    def _preview(self, script: Script, trace: Trace) -> None:
        if self.before_experiments and (report := preview.report(script, trace, self.selection)):
            self.before_experiments(report)

    def report(
        self, attempt: Attempt, proposal: Proposal | None = None, trust: Trust | None = None
    ) -> Report:
        """Its lines are those of the script as it ran. `proposal` is its driver, if it has one."""
        script, trace = attempt
        rerun = partial(self._rerun, script)
        simulated = gpu_errors.explain(trace, rerun)
        is_all_theirs = proposal is None and not script.is_completed
        if simulated and is_all_theirs and _has_error(diagnose(simulated)):
            trace = simulated
        driver_line = script.first_driver_line if proposal else None
        coverage.note_what_did_not_run(trace, script.name, driver_line)
        if self.stand_ins is not None and (meant := misspelling.meant(script, trace.error)):
            trace.remarks.append(f"Did you mean `{meant}`? A likely misspelling gets no stand-in.")
        found = diagnose(trace)
        if proposal or script.is_completed:  # such a run gets no verdict on how well it learns
            found[:] = [each for each in found if not is_last_resort(each)]
        trust = trust or Trust(script, trace)
        is_made_up = proposal is not None or (script.is_completed and trust.has_guessed)

        def may_be_ours(finding: Finding) -> bool:
            return trust.may_be_ours(finding) or bool(proposal and blame.is_about_targets(finding))

        repairer = repair.Repairer(trace, found, rerun, self.selection, may_be_ours, is_made_up)
        own = blame.users_own(trace, found, script, proposal) if proposal else found
        if proposal:
            blame.note_held_back(trace, found, proposal)
        if script.is_completed:
            own = trust.shown(own)
        suspicions = [each for each in own if each.is_suspicion and not is_made_up]
        suspicions = [each for each in suspicions if self.selection.shows(trace, each)]
        own = [each for each in own if not each.is_suspicion]

        def report_with(crashes: list[Crash]) -> Report:
            report = report_of(script.name, trace, own, crashes, self.selection)
            if script.is_completed:
                trust.qualify(report.trace, found, is_driven=proposal is not None)
            return report

        report = report_with(found.crashes)
        if proposal is None:
            self.before_reruns(for_user(report, script))
        elif proposal.driver.question is None and report.alarms:
            self.before_reruns(blame.with_driver(for_user(report, script), proposal))
        settled = repairer.settle(suspicions)  # beside these there are only notes and symptoms
        if any(fix.outcome == "trains" for each in settled for fix in each.finding.fixes):
            own = [each for each in own if not each.is_symptom]
        for diagnosis in own:
            if not self.selection.shows(trace, diagnosis):
                continue
            repairer.offer_fixes(diagnosis)
            if proposal:
                for fix in diagnosis.finding.fixes:
                    fix.edits = [blame.without_driver(edit) for edit in fix.edits]
        own = [each for each in own if not any(supersedes(cause, each) for cause in settled)]
        alarms = [each for each in own if each.finding.severity != "note"]
        own = own if alarms else [*settled, *own]
        return report_with(repairer.crashes)

    def _rerun(self, script: Script, trial: Rerun) -> Trace:
        if self.watch.stop.is_set():
            return Trace(status="stopped", error=STOPPED_BY_USER)
        self.watch.stage = "Rerunning without the GPU" if trial.hide_gpu else "Rerunning with a fix"
        return self.runner.run(script, self.device, self.watch, trial)


def _has_error(found: Iterable[Diagnosis]) -> bool:
    return any(each.finding.severity == "error" for each in found)


def unverified_report(file: str, trace: Trace, reason: str, selection: Selection) -> Report:
    """Each fix gives `reason` for not being verified."""
    return repair.report_untried(file, trace, diagnose(trace), reason, selection)
