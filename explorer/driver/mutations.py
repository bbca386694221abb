"""Seeded random changes to a guess, for when no error's text says what to change.

A change mostly goes to an input that reached the failed call, and takes its sizes from the error.
"""

from __future__ import annotations

import functools
import random
import re
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from explorer.capture.trials import Attempt, Shape
from explorer.driver import moves
from explorer.driver.guess import BATCH, STEPS, WIDTH, Feed, Guess

T = TypeVar("T")
_SMALL = (1, 1, 2, 3, 4, STEPS, WIDTH)
_SCALARS = ("1", "2", "3", "0", "0.5", "None", "False", str(BATCH), str(STEPS), str(WIDTH))
_MAX_GROWTH, _FREE_ELEMENTS = 4, 100_000
_KEPT = 6  # guesses for each place where some stop


class Frontier:
    """The guesses to go on from: mostly the furthest, but those may be at a dead end."""

    def __init__(self, draws: random.Random) -> None:
        self._draws = draws
        self._stops: dict[int, list[tuple[Guess, Attempt]]] = {}
        self._picks: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self._stops)

    def add(self, guess: Guess, attempt: Attempt) -> None:
        kept = self._stops.setdefault(attempt.progress, [])
        if all(attempt.message != other.message for _, other in kept) or self._draws.random() < 0.1:
            kept.append((guess, attempt))
        if len(kept) > _KEPT:  # the first ones are the most ordinary
            del kept[self._draws.randrange(_KEPT // 2, _KEPT)]

    def pick(self) -> tuple[Guess, Attempt]:
        furthest = sorted(self._stops, reverse=True)[:6]
        weights = [0.3**rank / (10 + self._picks.get(at, 0)) for rank, at in enumerate(furthest)]
        (progress,) = self._draws.choices(furthest, weights)
        self._picks[progress] = self._picks.get(progress, 0) + 1
        return self._draws.choice(self._stops[progress])


class Mutator:
    def __init__(
        self,
        draws: random.Random,
        attempt: Attempt,
        knobs: dict[str, str],
        values_for: Callable[[str], list[str]],
        feeds_for: Callable[[str], list[Feed]],
    ) -> None:
        """The last two give the options for a constructor's argument and for an input."""
        self._draws, self._attempt, self._knobs = draws, attempt, knobs
        self._values_for, self._feeds_for = values_for, feeds_for
        self._shapes = [each for each in (*attempt.operands, *attempt.nearby.values()) if all(each)]
        self._named = moves.numbers_in(attempt.message)
        self._pairs = moves.mismatches(attempt)

    def changed(self, guess: Guess) -> Guess:
        result = guess
        for _ in range(self._draws.choice((1, 1, 1, 2, 2, 3))):
            has_inputs = self._attempt.built and result.inputs
            if self._knobs and (not has_inputs or self._draws.random() < 0.25):
                result = self._with_other_value(result)
            elif has_inputs:
                result = self._with_other_input(result)
        limit = max(_MAX_GROWTH * moves.elements(guess), _FREE_ELEMENTS)
        return result if moves.elements(result) <= limit else guess

    def _with_other_value(self, guess: Guess) -> Guess:
        draws = self._draws
        name, code = draws.choice(list(self._knobs.items()))
        numbers = moves.NUMBER.findall(code)
        if not numbers or draws.random() < 0.4:
            options = self._values_for(name)
            guess = moves.with_values(guess, {name: self._early(options)})
            return replace(guess, inputs=None) if draws.random() < 0.5 else guess
        old = int(draws.choice(numbers))
        new = self._size(old)
        code = re.sub(rf"(?<![\w.]){old}(?![\w.])", str(new), code, count=draws.choice((0, 0, 1)))
        guess = moves.with_values(guess, {name: code})
        if guess.inputs and draws.random() < 0.5:  # the inputs that matched it go along
            return moves.with_feeds(
                guess, functools.partial(moves.renumbered_feed, old=old, new=new)
            )
        return guess

    def _with_other_input(self, guess: Guess) -> Guess:
        draws, feeds = self._draws, moves.tensors(guess)
        suspects = [name for name in feeds if name in self._attempt.origins]
        name = draws.choice(suspects if suspects and draws.random() < 0.7 else list(feeds))
        feed = feeds[name]
        if not feed.shape or draws.random() < 0.15:
            return moves.with_feed(guess, name, self._other_kind(name, feed))
        if draws.random() < 0.15:
            change = self._other_values(feed)
        else:
            others = [each.shape for each in feeds.values() if each.shape]
            shape = self._other_shape(feed.shape, others)
            change = functools.partial(replace, shape=shape)
            resized = [(a, b) for a, b in zip(feed.shape, shape, strict=False) if a != b]
            if len(shape) == len(feed.shape) and resized and draws.random() < 0.25:
                old, new = resized[0]
                return moves.with_feeds(
                    guess, functools.partial(moves.renumbered_feed, old=old, new=new)
                )
        if draws.random() < 0.3:  # with all that have its shape
            return moves.with_feeds(guess, lambda f: change(f) if f.shape == feed.shape else f)
        return moves.with_feeds(guess, change, name)

    def _other_kind(self, name: str, feed: Feed) -> Feed:
        draws, options = self._draws, self._feeds_for(name)
        if moves.NUMBER.search(feed.code) and draws.random() < 0.5:
            old = int(draws.choice(moves.NUMBER.findall(feed.code)))
            return moves.renumbered_feed(feed, old, self._size(old))
        if options and draws.random() < 0.7:
            return self._early(options)
        return Feed(code=draws.choice(_SCALARS))

    def _other_values(self, feed: Feed) -> Callable[[Feed], Feed]:
        real = feed.dtype if "float" in feed.dtype else "float32"
        kinds = [(real, "unit"), (real, "normal"), ("int64", "indices"), ("int64", "ones")]
        dtype, fill = self._draws.choice([*kinds, ("bool", "mask"), (real, "mask")])
        return functools.partial(replace, dtype=dtype, fill=fill, high=2)

    def _other_shape(self, shape: Shape, others: list[Shape]) -> Shape:
        draws, sizes = self._draws, list(shape)
        named = [axis for axis, size in enumerate(shape) if size in self._named]
        axis = draws.choice(named if named and draws.random() < 0.5 else range(len(shape)))
        kind = draws.choices(("size", "sides", "more", "fewer", "swap", "like"), (6, 2, 2, 2, 1, 3))
        match kind[0]:
            case "sides" if len(shape) > 3:
                side = self._size(shape[-1])
                sizes[-2:] = [max(shape[-2] * side // shape[-1], 1), side]
            case "more":
                sizes.insert(draws.randint(1, len(shape)), draws.choice([*_SMALL, *self._named]))
            case "fewer" if len(shape) > 1:
                del sizes[max(axis, 1)]
            case "swap" if len(shape) > 1:
                sizes[axis - 1], sizes[axis] = sizes[axis], sizes[axis - 1]
            case "like":
                other = draws.choice([*others, *self._shapes]) or shape
                return other[: draws.choice([len(other), draws.randint(1, len(other))])]
            case _:
                sizes[axis] = self._size(shape[axis])
        return tuple(sizes)

    def _size(self, old: int) -> int:
        """Mostly what would close the gap between two sizes, if this one is behind it."""
        closing = [old * b // a for a, b in self._pairs if old * b % a == 0]
        closing += [old + b - a for a, b in self._pairs if old + b > a]
        seen = [*self._named, *(size for shape in self._shapes for size in shape)]
        blind = [*_SMALL, 2 * old, old // 2, 4 * old, old + 1, old - 1]
        pools = [each for each in (closing, closing, seen, blind) if each]
        return max(self._draws.choice(self._draws.choice(pools)), 1)

    def _early(self, options: list[T]) -> T:
        return options[int(len(options) * self._draws.random() ** 2)]
