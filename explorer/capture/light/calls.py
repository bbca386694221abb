"""Tells a call that the program has made before from one that is new."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn import Parameter

if TYPE_CHECKING:
    from explorer.capture.events import Op

MAX_VARIANTS = 8  # of one call. With more, as for sequences of any length, none counts as new
MAX_CALLS = 50_000

# What an observer does when an op that it has handled is made lightly. The op has no nodes, and is
# None where we only infer that it was made.
Repeat = Callable[["Op | None"], None]


class NodeCounts(dict[int, int | None]):
    """How many nodes a stretch of code has made: None, or the iteration if we did not see how."""

    def saw(self, count: int) -> None:
        if len(self) < MAX_VARIANTS:
            self[count] = None

    def is_new(self, count: int) -> bool:
        return count not in self and len(self) < MAX_VARIANTS

    def unseen(self) -> list[int]:
        return [each for each in self.values() if each is not None and len(self) < MAX_VARIANTS]


@dataclass(slots=True, eq=False)
class KnownCall:
    """One place, function and mode, with operands of one kind."""

    stack: int
    shapes: int = 0
    times: int = 0  # the iterations in which it was recorded in full
    latest: int = -1  # of those
    follows_update: bool = False  # when it was last recorded
    era: int = -1  # in which it needs no more recording
    missed_in: int | None = None  # the first iteration in which it did something unrecorded
    on_repeat: dict[Hashable, Repeat] = field(default_factory=dict)  # by a key of the observer's
    # The rest is only for a landmark.
    successors: set[KnownCall] = field(default_factory=set)
    leads_to_step: bool = True  # always, and with no other call between
    nodes_inside: NodeCounts = field(default_factory=NodeCounts)
    nodes_after: NodeCounts = field(default_factory=NodeCounts)

    def missed(self) -> list[int]:
        """The iterations in which it did something that was never recorded."""
        whole = [] if self.times or self.missed_in is None else [self.missed_in]
        return [*whole, *self.nodes_inside.unseen(), *self.nodes_after.unseen()]


class KnownCalls:
    def __init__(self) -> None:
        self._by_shapes: dict[Hashable, KnownCall] = {}
        self._by_outline: dict[Hashable, KnownCall] = {}

    @property
    def is_full(self) -> bool:
        return len(self._by_shapes) > MAX_CALLS

    def __iter__(self) -> Iterator[KnownCall]:
        return iter(self._by_outline.values())

    def find(self, stack: int, what: Hashable, arguments: Iterable[Any]) -> KnownCall:
        """Numbers are left out, since a rate or an index may change from call to call."""
        kinds: list[Hashable] = [stack, what]
        shapes = []
        for each in arguments:
            kind = type(each)
            if kind is Tensor or kind is Parameter:
                kinds += (each.dtype, each.requires_grad)
                shapes.append(() if each.is_nested else each.shape)
            else:
                kinds.append(each if kind is bool else kind.__name__)
        key = *kinds, *shapes
        return self._by_shapes.get(key) or self._add(key, stack, kinds, shapes)

    def _add(
        self, key: Hashable, stack: int, kinds: list[Hashable], shapes: list[tuple[int, ...]]
    ) -> KnownCall:
        # An empty axis gives NaN, and one of size 1 is squeezed or broadcast.
        outline = *kinds, *(tuple(min(size, 2) for size in shape) for shape in shapes)
        call = self._by_outline.get(outline)
        if call is None:
            call = self._by_outline[outline] = KnownCall(stack)
        if call.shapes < MAX_VARIANTS:
            call.shapes, call.era = call.shapes + 1, -1
            self._by_shapes[key] = call
        return call
