"""Which iterations are measured: all of the first, and then ever fewer."""

from __future__ import annotations

from explorer.capture.context import Context

GAP_SHARE = 12  # the gap to the next one is this part of the run so far


class Sampling:
    """It picks about 70 of 1,000 iterations, and 150 of a million."""

    def __init__(self, context: Context) -> None:
        self._timeline = context.graph.timeline
        self._latest = -1
        self._next = 0

    def iteration(self) -> int | None:
        """The current iteration's index, if it is to be measured."""
        index = self._timeline.current.index
        if index >= self._next and self._timeline.current.is_whole:
            self._latest, self._next = index, index + max(1, index // GAP_SHARE)
        return index if index == self._latest else None

    def take_next(self) -> None:
        self._next = min(self._next, self._timeline.current.index + 1)


def rounded(value: float) -> float:
    """Four digits are plenty for a plot, and keep the trace small."""
    return float(f"{value:.4g}")
