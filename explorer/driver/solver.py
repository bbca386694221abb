"""Closes the gap between two sizes by measuring how each size of ours moves it.

A layer's width is often a sum or a product of arguments and of the inputs' axes, so no number in
its error is the one to pass. A trial at a second value gives the slope, and the secant method does
the rest.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from explorer.capture.trials import Attempt
from explorer.driver import moves
from explorer.driver.gaps import Gap, gap_in
from explorer.driver.guess import BATCH, Feed, Guess

_STEPS = 7  # of the secant method, for one size
_ROUNDS = 4  # gaps in a row at one place, as when each axis of a call is wrong
_LARGEST = 50_000


@dataclass(frozen=True)
class Size:
    """One of ours, or several that change together."""

    value: int
    changed: Callable[[int], Guess]


class Solver:
    def __init__(
        self,
        visit: Callable[[Guess], Attempt | None],
        knobs: Callable[[Guess], dict[str, str]],
        is_done: Callable[[], bool],
    ) -> None:
        """`visit` gives None for a guess that may not be tried."""
        self._visit, self._knobs, self._is_done = visit, knobs, is_done

    def solve(self, guess: Guess, attempt: Attempt) -> None:
        """Visit guesses until the search has got further, or no size of ours helps."""
        for _ in range(_ROUNDS):
            closer = self._closer(guess, attempt)
            if closer is None:
                return
            guess, attempt = closer

    def _closer(self, guess: Guess, attempt: Attempt) -> tuple[Guess, Attempt] | None:
        """A guess that meets another complaint, or else the one with the narrowest gap."""
        gap = gap_in(attempt, _batch(guess))
        if gap is None:
            return None
        narrowest, closest = abs(gap.width), None
        sizes = [each for each in _sizes(guess, attempt, self._knobs(guess)) if each.value]
        for size in sorted(sizes, key=lambda each: not _is_factor(each.value, gap)):
            for width, changed, result in self._secant(size, attempt, gap):
                if abs(width) < narrowest:
                    narrowest, closest = abs(width), (changed, result)
            if self._is_done():
                return None
            if narrowest == 0:
                break
        return closest

    def _secant(self, size: Size, start: Attempt, gap: Gap) -> Iterator[tuple[int, Guess, Attempt]]:
        """The width of the gap at each value that was tried."""
        widths, value = {size.value: gap.width}, 2 * size.value
        for _ in range(_STEPS):
            guess = size.changed(value)
            attempt = None if self._is_done() else self._visit(guess)
            if attempt is None or attempt.progress < start.progress:
                return
            new = gap_in(attempt, _batch(guess))
            if new is None or new.complaint != gap.complaint:
                if len(widths) > 1:  # a first, blind step has only upset an earlier check
                    yield 0, guess, attempt
                return
            yield new.width, guess, attempt
            widths[value] = new.width
            value = _next_value(widths)
            if value in widths or not 0 < value < _LARGEST:
                return


def _next_value(widths: dict[int, int]) -> int:
    """Where the line through two measurements meets zero. They lie on both sides, if any do."""
    over = [value for value in widths if widths[value] > 0]
    under = [value for value in widths if widths[value] < 0]
    if over and under:
        one, other = min(((a, b) for a in over for b in under), key=lambda x: abs(x[0] - x[1]))
    else:
        one, other = list(widths)[-2:]
    if widths[one] == widths[other]:
        return 0
    root = round(one - widths[one] * (other - one) / (widths[other] - widths[one]))
    if over and under and root in widths:  # pooling makes steps
        return (one + other) // 2
    return max(root, 1) if root > -one else 0


def _is_factor(value: int, gap: Gap) -> bool:
    return value > 1 and (gap.one % value == 0 or gap.other % value == 0)


def _batch(guess: Guess) -> int:
    return next((feed.shape[0] for feed in moves.tensors(guess).values() if feed.shape), BATCH)


def _sizes(guess: Guess, attempt: Attempt, knobs: dict[str, str]) -> Iterator[Size]:
    """The inputs' come first, since they need no new model."""
    feeds = {name: feed for name, feed in moves.tensors(guess).items() if feed.shape}
    suspects = [name for name in feeds if name in attempt.origins] or list(feeds)
    in_inputs = [size for feed in feeds.values() for size in feed.shape[1:]]
    for name in reversed(suspects):
        feed = feeds[name]
        rank = len(feed.shape)
        if rank > 3:
            for axes in moves.free_axes(feed)[::-1]:
                yield Size(feed.shape[-1], partial(moves.resized, guess, feed, axes))
            if len(feeds) > 1:
                yield Size(feed.shape[-1], partial(_with_sides, guess, name))
        for axis in range(rank - 1, -1, -1):
            if axis > 0 or feed.shape[0] != BATCH:
                yield Size(feed.shape[axis], partial(_with_axis, guess, name, axis))
    for old in dict.fromkeys(in_inputs):
        if in_inputs.count(old) > 1:
            yield Size(old, partial(_renumbered, guess, {}, True, old))
    for name, feed in moves.tensors(guess).items():
        if feed.code.isdecimal():
            yield Size(int(feed.code), partial(_with_number, guess, name))
    for name, code in knobs.items():
        for old in moves.numbers_in_code(code):
            yield Size(old, partial(_renumbered, guess, {name: code}, False, old))
            if old in in_inputs:
                yield Size(old, partial(_renumbered, guess, {name: code}, True, old))
        entries = list(moves.NUMBER.finditer(code))
        for entry in (entries[-1], entries[0]) if len(entries) > 1 else ():
            yield Size(int(entry[0]), partial(_with_entry, guess, name, entry))
    for old in moves.numbers_in_code(" ".join(knobs.values())):
        yield Size(old, partial(_renumbered, guess, knobs, True, old))


def _with_axis(guess: Guess, name: str, axis: int, size: int) -> Guess:
    shape = moves.tensors(guess)[name].shape
    return moves.with_shape(guess, name, (*shape[:axis], size, *shape[axis + 1 :]))


def _with_sides(guess: Guess, name: str, side: int) -> Guess:
    return moves.with_shape(guess, name, (*moves.tensors(guess)[name].shape[:-2], side, side))


def _with_number(guess: Guess, name: str, number: int) -> Guess:
    return moves.with_feed(guess, name, Feed(code=str(number)))


def _with_entry(guess: Guess, name: str, entry: re.Match[str], size: int) -> Guess:
    code = entry.string
    return moves.with_values(guess, {name: f"{code[: entry.start()]}{size}{code[entry.end() :]}"})


def _renumbered(guess: Guess, knobs: dict[str, str], in_inputs: bool, old: int, new: int) -> Guess:
    codes = {name: moves.renumbered_code(code, old, new) for name, code in knobs.items()}
    guess = moves.with_values(guess, {k: code for k, code in codes.items() if code != knobs[k]})
    if in_inputs and guess.inputs:
        return moves.with_feeds(guess, partial(moves.renumbered_feed, old=old, new=new))
    return guess
