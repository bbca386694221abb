"""The guesses that wait for a trial, by the place at which the guess behind them stopped."""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass, field

from explorer.capture.trials import Attempt
from explorer.driver.guess import Guess

_HEAD_START = 8  # the trials that count as spent on a new stop
_STEEPNESS = 1.6  # with which a stop's share falls with its rank


@dataclass(order=True, frozen=True)
class Idea:
    cost: int
    number: int
    guess: Guess = field(compare=False)
    idle: int = field(compare=False)  # the moves before it that got no further


@dataclass
class Stop:
    """The guess is the first to stop here, and so the most ordinary."""

    guess: Guess
    attempt: Attempt
    ideas: list[Idea] = field(default_factory=list)
    arrivals: int = 0  # the guesses whose ideas these are
    trials: int = 0


class Agenda:
    """The furthest stop gets the most trials but never all, since it may be a dead end."""

    def __init__(self) -> None:
        self._stops: dict[int, Stop] = {}
        self._numbers = itertools.count()

    def __bool__(self) -> bool:
        return any(stop.ideas for stop in self._stops.values())

    def arrive(self, guess: Guess, attempt: Attempt) -> Stop:
        stop = self._stops.setdefault(attempt.progress, Stop(guess, attempt))
        stop.arrivals += 1
        return stop

    def add(self, stop: Stop, guess: Guess, cost: int, idle: int) -> None:
        heapq.heappush(stop.ideas, Idea(cost, next(self._numbers), guess, idle))

    def take(self) -> tuple[Stop, Idea]:
        ranked = (self._stops[progress] for progress in sorted(self._stops, reverse=True))
        waiting = [stop for stop in ranked if stop.ideas]
        spent = [(x.trials + _HEAD_START) * rank**_STEEPNESS for rank, x in enumerate(waiting, 1)]
        stop = waiting[spent.index(min(spent))]
        return stop, heapq.heappop(stop.ideas)
