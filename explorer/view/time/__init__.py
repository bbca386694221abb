"""A recurrent model, unrolled in time: what the Time tab draws."""

from __future__ import annotations

from typing import Any

import msgspec

from explorer import recurrence
from explorer.trace.graph import Backward
from explorer.view.time.sheet import Sheet, sheet_of
from explorer.view.viewer import Viewer

MAX_SHEETS = 12
MAX_NODE_RUNS = 100_000  # of the passes that are offered besides the opening one


def has_time_steps(viewer: Viewer) -> bool:
    trace = viewer.report.trace
    first = recurrence.first_training_pass(trace)
    likely = [each for each in (first, *_by_interest(viewer)[:1]) if each is not None]
    distinct = {each.index: each for each in likely}.values()
    return any(recurrence.exists(trace, backward) for backward in distinct)


def data(viewer: Viewer) -> dict[str, Any]:
    """What `TimeView.update` takes: a sheet for each backward pass that has time steps."""
    sheets: dict[int, Sheet] = {}
    room = MAX_NODE_RUNS
    for backward in _by_interest(viewer):
        if len(sheets) == MAX_SHEETS or (sheets and len(backward.node_runs) > room):
            continue
        sheet = sheet_of(viewer, backward)
        if sheet.rows or sheet.omissions:
            room -= len(backward.node_runs) if sheets else 0
            sheets[backward.index] = sheet
    drawn = [index for index, sheet in sheets.items() if sheet.rows] or sorted(sheets)[:1]
    drawn.sort(key=lambda index: sheets[index].is_partial)
    in_order = sorted(drawn)
    return {
        "sheets": msgspec.to_builtins([sheets[index] for index in in_order]),
        "opening": in_order.index(drawn[0]) if drawn else 0,
        "passes": len(viewer.report.trace.passes),
    }


def _by_interest(viewer: Viewer) -> list[Backward]:
    """A pass that failed, then those of the iteration that the graph opens on, then the latest."""
    trace = viewer.report.trace
    failed = {failure.backward for failure in trace.failures if failure.fatal}
    opening = viewer.opening.index if viewer.opening else None

    def interest(backward: Backward) -> tuple[bool, bool, bool, int]:
        is_opening = backward.iteration == opening
        return backward.index in failed, is_opening, backward.accumulates, backward.index

    return sorted(trace.passes, key=interest, reverse=True)
