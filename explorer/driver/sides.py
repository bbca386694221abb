"""Finds the image size or the length that a flattening layer was made for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable

from explorer.capture.trials import Attempt
from explorer.driver import moves
from explorer.driver.gaps import gap_in
from explorer.driver.guess import Feed, Guess

Visit = Callable[[Guess], Attempt | None]  # None for a guess that may not be tried

_USUAL = (8, 16, 28, 32, 48, 64, 84, 96, 128, 224, 227, 256, 299, 512)
_TOO_SMALL = re.compile(
    r"(?i)too small|Kernel size can't be greater|more than 1 (spatial|value)|should be less than"
    r"|Invalid computed output size|sizes should be greater than 0|non-zero|smaller than kernel"
)
_FAR_TOO_SMALL = 0.25  # the excess, where the error does not say by how much
_REFITS = 2  # from the very same error under other arguments
_OBLONG_SEARCHES = 3
_STEPS = 18
_BULKY = 60_000_000  # elements that one call makes, beyond which its batch is made smaller


class Sides:
    def __init__(self) -> None:
        self._fitted: set[object] = set()
        self._fits: Counter[object] = Counter()
        self._tallest: dict[Guess, int] = {}  # the last square that was too small

    def fit(
        self, guess: Guess, attempt: Attempt, visit: Visit, is_past: Callable[[], bool]
    ) -> None:
        """Try squares, cubes and lengths, until `is_past` says that the search has got further."""
        first = _first(guess)
        if not first.shape or moves.views_a_later_input(guess, attempt):
            return
        channels = first.shape[1:2] * (len(first.shape) > 2)
        place = len(first.shape), channels, first.shape[0], attempt.line
        if excess(attempt, first.shape[0]) in (None, 0, 1) or (guess.values, place) in self._fitted:
            return
        if self._fits[place, attempt.message] == _REFITS:
            return
        self._fits[place, attempt.message] += 1
        self._fitted.add((guess.values, place))
        for axes in moves.free_axes(first):
            side = _solve(guess, attempt, axes, visit)
            if is_past():
                return
            if len(axes) == 2 and len(self._fitted) <= _OBLONG_SEARCHES:
                self._tallest[guess] = side

    def fit_oblongs(self, guess: Guess, visit: Visit) -> None:
        """Where no square fits. These are many trials, so they wait until the search is stuck."""
        side, first = self._tallest.pop(guess, 0), _first(guess)
        for height in filter(None, (side * share // 12 for share in (12, 9, 6, 4, 3))):
            rows, columns = next(axes for axes in moves.free_axes(first) if len(axes) == 2)
            start = moves.resized(guess, first, (rows,), height)
            attempt = visit(start)
            if attempt is not None and not _TOO_SMALL.search(attempt.message):
                _solve(start, attempt, (columns,), visit)


def excess(attempt: Attempt, batch: int) -> float | None:
    """How many times too large the input seems, where a flattened size does not fit."""
    if not attempt.error:
        rows = next((output.shape[0] for output in attempt.outputs if output.shape), batch)
        return rows / batch
    if found := re.search(r"\(\d+x(\d+) and (\d+)x", attempt.message):
        return max(int(found[1]), 1) / max(int(found[2]), 1)
    if found := re.search(r"Expected (\d+), got (\d+)", attempt.message):
        return max(int(found[2]), 1) / max(int(found[1]), 1)
    if moves.viewed_as(attempt) and (gap := gap_in(attempt, batch)):
        return max(gap.one, 1) / max(gap.other, 1)
    return _FAR_TOO_SMALL if _TOO_SMALL.search(attempt.message) else None


def _first(guess: Guess) -> Feed:
    return next(iter(moves.tensors(guess).values()), Feed())


def _solve(guess: Guess, attempt: Attempt, axes: tuple[int, ...], visit: Visit) -> int:
    """Close in on the side at which nothing is in excess. Returns the last one too small."""
    first, dims = _first(guess), len(axes)
    side, batch, largest = first.shape[axes[-1]], first.shape[0], moves.LARGEST_SIDE[dims]
    ratio, made = excess(attempt, batch), attempt.elements
    low, high, repeats = 0, largest + 1, 0
    for _ in range(_STEPS):
        if ratio is None or ratio in (0, 1):
            break
        low, high = (side, high) if ratio < 1 else (low, side)
        estimate = round(side / ratio ** (1 / dims))
        is_out_of_reach = estimate > largest and low > largest * (0.7 if ratio >= 0.25 else 0.2)
        if high - low < 2 or repeats > 3 or is_out_of_reach:
            break
        if not low < estimate < high:
            estimate = min((low + high) // 2, 2 * low + 2)
        usual = [each for each in _USUAL if low < each < high and dims > 1]
        side = min(usual, key=lambda each: abs(each - estimate), default=estimate)
        growth = (side / first.shape[axes[-1]]) ** dims
        if batch > 2 and made * growth > _BULKY:
            guess, made = moves.with_batch(guess, batch, 2), made * 2 // batch
            first, batch = _first(guess), 2
        tried = visit(moves.resized(guess, first, axes, side))
        if tried is None or _is_other_axis(attempt, tried, batch):
            break
        attempt, new = tried, excess(tried, batch)
        repeats, ratio = (repeats + 1 if new == ratio != _FAR_TOO_SMALL else 0), new
    return low


def _is_other_axis(before: Attempt, after: Attempt, batch: int) -> bool:
    """Whether the change reached the failed call, and yet left the size at fault as it was."""
    is_same_call = before.progress == after.progress and before.message != after.message
    gap = gap_in(after, batch)
    return is_same_call and gap is not None and gap == gap_in(before, batch)
