"""Combines two edits of one text, line by line."""

from __future__ import annotations

import difflib
import itertools
from typing import NamedTuple


class _Change(NamedTuple):
    """`lines` take the place of the base's lines from `start` up to `end`."""

    start: int
    end: int
    lines: tuple[str, ...]


def merged(base: str, one: str, other: str) -> str | None:
    """`base` with the changes of both `one` and `other`, or None if they overlap."""
    lines = base.split("\n")
    changes = sorted({*_changes(lines, one.split("\n")), *_changes(lines, other.split("\n"))})
    for first, second in itertools.pairwise(changes):
        insert_at_one_place = first.start == second.end
        if second.start < first.end or insert_at_one_place:
            return None
    for change in reversed(changes):
        lines[change.start : change.end] = change.lines
    return "\n".join(lines)


def _changes(old: list[str], new: list[str]) -> list[_Change]:
    # difflib begins with the longest match, which in repetitive code may be a shifted one.
    head = _common_lines(old, new)
    tail = _common_lines(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    return [
        _Change(head + start, head + end, tuple(new[new_start:new_end]))
        for tag, start, end, new_start, new_end in difflib.SequenceMatcher(
            None, old, new
        ).get_opcodes()
        if tag != "equal"
    ]


def _common_lines(old: list[str], new: list[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
