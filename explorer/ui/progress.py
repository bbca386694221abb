"""What a check is doing, kept up to date until it has a result."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from html import escape

import streamlit as st

from explorer.summary import text
from explorer.ui.checks import Check
from explorer.ui.runs import Runs

POLL_SECONDS = 0.25
QUEUED_POLL_SECONDS = 1.0  # a whole class polls at once
NEAR_THE_FRONT = 2
# A poll waits this long for the first result, which is then shown at once. The browser also works
# for every poll that ends. A click on Stop or on the graph waits for the poll, so it is no longer.
HOLD_SECONDS = 0.5


def show(runs: Runs, check: Check) -> None:
    st.fragment(_follow, run_every=period(check))(runs, itertools.count())


def period(check: Check) -> float:
    return QUEUED_POLL_SECONDS if check.place > NEAR_THE_FRONT else POLL_SECONDS


def words(check: Check) -> str:
    """As HTML."""
    watch = check.watch
    if place := check.place:
        return f"Waiting: you are {'next' if place == 1 else f'number {place}'} in the queue."
    stage = "Stopping" if watch.stop.is_set() else escape(watch.stage)
    counts = f", iteration {watch.iteration + 1:,}, {text.count(watch.nodes, 'node')}"
    return f"{stage}… {time.monotonic() - check.started:.0f} s{counts if watch.nodes else ''}"


def _follow(runs: Runs, polls: Iterator[int]) -> None:
    check = runs.check
    if check is None or check.has_news(runs.result):
        st.rerun()
    with st.container(horizontal=True, vertical_alignment="center", wrap=False, key="progress"):
        st.html(f'<p class="aside" role="status">{words(check)}</p>')
        st.button("Stop", on_click=runs.stop)
    is_poll = next(polls) > 0  # the first call is part of the whole page, which must not wait
    if is_poll and runs.is_awaited and check.has_news(runs.result, HOLD_SECONDS):
        st.rerun()
