"""Reads an error for the two sizes that should have been equal."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from explorer.capture.trials import Attempt
from explorer.driver import moves

_PAIRS = re.compile(
    r"\(\d+x(\d+) and (\d+)x|to have (\d+) channels, but got (\d+)"
    r"|Expected (?:size )?(\d+),? (?:but )?got (?:size )?(\d+)|got (\d+) expected (\d+)"
    r"|\((\d+)\) must match the [a-z ]+ \((\d+)\)|contain (\d+) elements not (\d+)"
    r"|has size (\d+) for operand .* seen size (\d+)"
)
_KERNEL = re.compile(r"per channel: \(([\dx ]+)\)\. Kernel size: \(([\dx ]+)\)")
_POOLED = re.compile(r"input size: \(([\dx]+)\)\. Calculated output size: \(([-\dx]+)\)")
_SPLIT = re.compile(r"sum exactly to (\d+) .* split_sizes=(.*)")
_SHAPE = re.compile(r"[(\[](?:\*, )?(\d+(?:, \d+)*),?[)\]]")
_SIZE = re.compile(r"(?<!dimension )(?<!number )(?<![\d-])-?\d+")


@dataclass(frozen=True)
class Gap:
    one: int
    other: int
    complaint: object  # equal for the same check of the same line, whatever the sizes

    @property
    def width(self) -> int:
        return self.one - self.other


def gap_in(attempt: Attempt, batch: int) -> Gap | None:
    pair = _pair(attempt, batch)
    if pair is None or pair[0] == pair[1]:
        return None
    return Gap(*pair, (attempt.line, _SIZE.sub("", attempt.message)))


def _pair(attempt: Attempt, batch: int) -> tuple[int, int] | None:
    message = attempt.message
    for demand in attempt.demands:
        if demand.of == "size":
            return demand.have, demand.want
    if found := _PAIRS.search(message):
        one, other = map(int, filter(None, found.groups()))
        return one, other
    if found := _KERNEL.search(message):
        sides = zip(_numbers(found[1]), _numbers(found[2]), strict=False)
        return next(((side, kernel) for side, kernel in sides if side < kernel), None)
    if found := _POOLED.search(message):  # it does not say how much more it needs
        sizes = zip(_numbers(found[1]), map(int, found[2].split("x")), strict=False)
        return next(((given, given + 1) for given, made in sizes if made < 1), None)
    if found := _SPLIT.search(message):
        return int(found[1]), sum(_numbers(found[2]))
    if viewed := moves.viewed_as(attempt):
        wanted = abs(math.prod(viewed)) * (batch if viewed[0] == -1 else 1)
        return _numbers(message)[-1], wanted
    shapes = [_numbers(each) for each in _SHAPE.findall(message)]
    if len(shapes) > 1:
        axes = zip(shapes[0][::-1], shapes[-1][::-1], strict=False)
        return next(((one, other) for one, other in axes if one != other), None)
    named = moves.numbers_in(message)
    return (named[0], named[1]) if len(named) == 2 else None


def _numbers(text: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", text)]
