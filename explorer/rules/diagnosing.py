"""Runs every rule on a trace, and keeps one diagnosis for each cause.

Diagnoses are ordered by:

1. severity: errors, then warnings, then notes;
2. the time of the failure that they explain, the earliest first;
3. whether they are only traced, which come last;
4. their rule's place in the registry;
5. the order in which the rule gave them.

Where several have the same cause, or explain the same failure, the first one stays.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from explorer.garbage import collector_paused
from explorer.report import node_name
from explorer.rules.base import Diagnosis
from explorer.rules.registry import RULES, rule_named
from explorer.rules.rule import Rule
from explorer.trace import Trace

_SEVERITIES = ("error", "warning", "note")


class Crash(NamedTuple):
    """A bug of ours in one rule. What the other rules found still stands."""

    rule: str
    remark: str  # for the user


class Diagnoses(list[Diagnosis]):
    """What the rules found, and which of them crashed instead."""

    def __init__(self, found: Iterable[Diagnosis], crashes: list[Crash]) -> None:
        super().__init__(found)
        self.crashes = crashes


@collector_paused()
def diagnose(trace: Trace) -> Diagnoses:
    found: list[Diagnosis] = []
    crashes = []
    silent: list[Rule] = []
    for rule in RULES:
        try:
            diagnoses = [diagnosis for diagnosis in rule.check(trace) if diagnosis is not None]
        except Exception as error:
            when = "on this run, so its faults were not looked for"
            crashes.append(crash(rule.name, when, error))
            continue
        for diagnosis in diagnoses:
            diagnosis.finding.rule = rule.name
        found += diagnoses
        if not diagnoses:
            silent.append(rule)
    for diagnosis in filter(is_last_resort, found):
        diagnosis.finding.evidence += _ruled_out(trace, silent, crashes)
    _number_placeholders(trace, found)
    standing = []
    for diagnosis in found:
        causes = [other for other in found if supersedes(other, diagnosis)]
        for cause in causes:
            cause.superseded.add(diagnosis.finding.rule)
        if not causes:
            standing.append(diagnosis)
    standing = _without_explained_suspicions(_without_second_explanations(standing))
    standing.sort(key=lambda diagnosis: _rank(trace, diagnosis))
    return Diagnoses(_one_for_each_cause(standing), crashes)


def _without_second_explanations(found: list[Diagnosis]) -> list[Diagnosis]:
    """An error that torch did not raise has no failure by which to tell that a rule knows it."""
    if not any(each.finding.severity == "error" and not each.is_traced for each in found):
        return found
    return [each for each in found if each.failure is not None or not each.is_traced]


def _without_explained_suspicions(found: list[Diagnosis]) -> list[Diagnosis]:
    """An alarm may explain any suspicion. One that is a symptom explains only other symptoms."""
    alarms = [each for each in found if each.finding.severity != "note" and not each.is_suspicion]
    if not alarms:
        return found
    if all(each.is_symptom for each in alarms):
        return [each for each in found if not (each.is_suspicion and each.is_symptom)]
    return [each for each in found if not each.is_suspicion]


def is_last_resort(diagnosis: Diagnosis) -> bool:
    return rule_named(diagnosis.finding.rule).is_last_resort


def _ruled_out(trace: Trace, silent: list[Rule], crashes: list[Crash]) -> list[str]:
    """Of a run that was recorded in part, nothing can be ruled out."""
    faults = []
    for rule in [] if trace.is_partial else silent:
        try:
            faults.append(rule.ruled_out(trace))
        except Exception as error:
            crashes.append(crash(rule.name, "while it was listing what it had ruled out", error))
    words = "; ".join(dict.fromkeys(filter(None, faults)))
    return [f"Checked, and not found: {words}."] if words else []


def crash(rule: str, when: str, error: Exception) -> Crash:
    blame = "That is a bug in Autograd Explorer, not in your code"
    return Crash(rule, f"Our rule {rule} crashed {when}. {blame}: {error!r}")


def _number_placeholders(trace: Trace, found: list[Diagnosis]) -> None:
    number = max(trace.nodes, default=0)
    for diagnosis in found:
        if diagnosis.placeholder is not None:
            number += 1
            diagnosis.placeholder.id = number
            diagnosis.finding.node = node_name(number)


def supersedes(cause: Diagnosis, symptom: Diagnosis) -> bool:
    return (
        symptom.finding.rule in rule_named(cause.finding.rule).supersedes
        and cause.finding.severity != "note"
        and cause.failure is symptom.failure
    )


def _rank(trace: Trace, diagnosis: Diagnosis) -> tuple[int, int, bool]:
    times = (time for time, failure in enumerate(trace.failures) if failure is diagnosis.failure)
    return _SEVERITIES.index(diagnosis.finding.severity), next(times, 0), diagnosis.is_traced


def _one_for_each_cause(found: list[Diagnosis]) -> Iterable[Diagnosis]:
    by_cause: dict[Hashable, Diagnosis] = {}
    explained_failures: set[int] = set()
    for diagnosis in found:
        if id(diagnosis.failure) not in explained_failures:
            by_cause.setdefault(diagnosis.cause, diagnosis)
        if diagnosis.failure is not None:
            explained_failures.add(id(diagnosis.failure))
    return by_cause.values()
