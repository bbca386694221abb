"""Changes that no error asks for, each tried once where the search is stuck."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from explorer.capture.trials import Attempt, Shape
from explorer.driver import moves
from explorer.driver.guess import STEPS, Feed, Guess
from explorer.driver.inputs import Slot

_OPTIONS = 5  # for each input


def with_optional_inputs(
    guess: Guess, slots: list[Slot], feeds_for: Callable[[str], list[Feed]]
) -> Iterator[Guess]:
    """A layer may have been sized for an input that `forward` lets its caller leave out."""
    given = dict(guess.inputs or ())
    left_out = [slot.name for slot in slots if slot.name not in given]
    for index in range(_OPTIONS):
        for name in left_out:
            for feed in feeds_for(name)[index : index + 1]:
                yield replace(guess, inputs=(*given.items(), (name, feed)))


def with_other_values(
    guess: Guess, knobs: dict[str, str], values_for: Callable[[str], list[str]]
) -> Iterator[Guess]:
    """Each argument that is no size at its other options, with the inputs as they are."""
    for index in range(_OPTIONS):
        for name in (name for name, code in knobs.items() if not code.isdecimal()):
            for code in values_for(name)[index : index + 1]:
                yield moves.with_values(guess, {name: code})


def with_other_parts(
    guess: Guess, attempt: Attempt, feeds_for: Callable[[str], list[Feed]]
) -> Iterator[Guess]:
    """For the entries of a list or a dict that reached the failed call."""
    whole = dict(guess.inputs or ())
    for name in moves.tensors(guess):
        if name in attempt.origins and name not in whole:
            yield from (moves.with_feed(guess, name, x) for x in feeds_for(name)[:_OPTIONS])


def with_other_ranks(guess: Guess, attempt: Attempt) -> Iterator[Guess]:
    """Broadcasting hides a wrong rank until later, and inputs that are alike are wrong alike."""
    shapes = {name: feed.shape for name, feed in moves.tensors(guess).items() if feed.shape}
    suspects = [name for name in shapes if name in attempt.origins] or list(shapes)
    later = list(shapes)[1:]
    groups = [later, *([name] for name in reversed(suspects)), list(shapes)]
    for layout in _LAYOUTS:
        for group in filter(None, groups):
            result = guess
            for name in group:
                result = moves.with_shape(result, name, layout(shapes[name]) or shapes[name])
            yield result


_LAYOUTS: list[Callable[[Shape], Shape]] = [
    lambda shape: shape[:2],
    lambda shape: shape[:-1],
    lambda shape: shape[:1] + shape[2:],
    lambda shape: shape[:1] + shape[1:][-1:],
    lambda shape: (shape[0], STEPS, *shape[1:]),
    lambda shape: (*shape, 8),
    lambda shape: shape[1:],
    lambda shape: (*shape, 8, 8),
    lambda shape: (shape[0], 1, *shape[1:]),
    lambda shape: (*shape, 1),
]
