"""What can be shown of a run whose experiments are still going on."""

from __future__ import annotations

from explorer.intake import Script
from explorer.intake.renumber import for_user
from explorer.repair.reporting import report_of
from explorer.report import Report
from explorer.rules import diagnose
from explorer.rules.selection import Selection
from explorer.summary import light
from explorer.trace import Trace
from explorer.trace.endings import StopReason

_LONG_ENOUGH = (StopReason.STEPS, StopReason.TIME, StopReason.STOPPED)


def report(script: Script, trace: Trace, selection: Selection) -> Report | None:
    """The graph, with the errors and warnings so far. None if another run may take its place."""
    if not trace.passes or light.needs_closer_look(trace):
        return None
    alarms = []
    if not (script.driver or script.is_completed):  # else a finding may be of our own making
        found = diagnose(trace)
        alarms = [x for x in found if x.finding.severity != "note" and not x.is_suspicion]
    shown = report_of(script.name, trace, alarms, [], selection)
    if trace.error and trace.error.type not in _LONG_ENOUGH and not shown.error_is_explained:
        return None
    return for_user(shown, script)
