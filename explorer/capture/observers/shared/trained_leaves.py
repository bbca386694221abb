"""The leaves that outlast their iteration, and what becomes of the gradients that they get."""

from __future__ import annotations

from dataclasses import dataclass, field

from explorer.capture.context import Context
from explorer.trace.graph import Leaf

MAX_LEAVES = 5000
MAX_WAITING = 1000


@dataclass(slots=True)
class _Gradient:
    """What a leaf's `.grad` holds now."""

    waiting: list[int] = field(default_factory=list)  # stacks of passes not yet applied
    spent: bool = False  # part of it has been applied already
    norm: float = 0

    def settle(self, counts: dict[int, int]) -> None:
        for stack in self.waiting:
            counts[stack] = counts.get(stack, 0) + 1
        self.waiting.clear()


class TrainedLeaves:
    """Backward passes bring the gradients. Steps and updates by hand apply them."""

    def __init__(self, context: Context) -> None:
        self.leaves: dict[int, Leaf] = {}
        self._gradients: dict[int, _Gradient] = {}
        context.levels.on_going_light.append(self._forget_waiting)

    def remember(self, leaf: Leaf) -> None:
        if len(self.leaves) < MAX_LEAVES:
            self.leaves[leaf.id] = leaf

    def arrived(self, leaf: Leaf, norm: float, stack: int) -> None:
        if leaf.id in self.leaves:
            gradient = self._gradients.setdefault(leaf.id, _Gradient())
            gradient.norm = norm
            if norm and len(gradient.waiting) < MAX_WAITING:
                gradient.waiting.append(stack)

    def cleared(self, leaf: Leaf, was_used: bool) -> None:
        if gradient := self._gradients.get(leaf.id):
            gradient.settle(leaf.used if was_used else leaf.discarded)
            gradient.spent = False

    def waiting_norm(self, leaf: Leaf) -> float | None:
        """The norm of the leaf's gradient, if some of it is yet to be applied."""
        gradient = self._gradients.get(leaf.id)
        return gradient.norm if gradient and gradient.waiting else None

    def applied(self, leaf: Leaf, norm: float) -> None:
        leaf.poisoned |= norm < 0
        if sum(leaf.used.values()) < 3:
            leaf.largest_step = max(leaf.largest_step, norm)
        if gradient := self._gradients.get(leaf.id):
            leaf.reused += gradient.spent and bool(gradient.waiting)
            gradient.settle(leaf.used)
            gradient.spent = True

    def _forget_waiting(self) -> None:
        """What becomes of these gradients will not be seen."""
        for gradient in self._gradients.values():
            gradient.waiting.clear()
