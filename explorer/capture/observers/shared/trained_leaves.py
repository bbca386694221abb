"""The leaves that outlast their iteration, and what becomes of the gradients that they get."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from explorer.capture.context import Context
from explorer.trace.graph import Leaf

MAX_LEAVES = 5000
MAX_WAITING = 1000
ENOUGH_REUSED = 100  # updates. No rule asks for more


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
        self._timeline = context.graph.timeline
        self._light_passes: Counter[int] = Counter()  # by stack
        self._lately_lost: set[tuple[int, int]] = set()  # leaves and stacks, since going light
        self._counts_until = -1  # the iteration
        context.levels.on_going_light.append(self._forget_waiting)
        context.levels.stay_full_while(lambda: self._timeline.current.index <= self._counts_until)
        self._left_out: Leaf | None = None  # the latest that was found
        context.levels.stay_full_while(self._has_left_out)

    def passed_lightly(self, stacks: Iterable[int]) -> None:
        self._light_passes.update(stacks)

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
            if not was_used:
                for stack in gradient.waiting:
                    self._note_lost(leaf, stack)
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
            if gradient.spent and gradient.waiting:
                leaf.reused += 1
                if leaf.reused < ENOUGH_REUSED:
                    self._keep_counting()
            gradient.settle(leaf.used)
            gradient.spent = True

    def _note_lost(self, leaf: Leaf, stack: int) -> None:
        """If none was lost before, the light passes have ended as the recorded ones did."""
        key = leaf.id, stack
        is_first = stack in leaf.used and stack not in leaf.discarded
        if is_first and self._light_passes[stack] and key not in self._lately_lost:
            self._lately_lost.add(key)
            leaf.used[stack] += self._light_passes[stack]
        if key in self._lately_lost:
            self._keep_counting()

    def _keep_counting(self) -> None:
        """A fault of the loop is judged by how often it comes, which no light iteration tells."""
        self._counts_until = self._timeline.current.index + 1

    def _has_left_out(self) -> bool:
        """Only a full recording can say that the program never reads or applies a gradient."""
        if self._left_out is None or not _is_left_out(self._left_out):
            self._left_out = next(filter(_is_left_out, self.leaves.values()), None)
        return self._left_out is not None

    def _forget_waiting(self) -> None:
        """What becomes of these gradients will not be seen."""
        for gradient in self._gradients.values():
            gradient.waiting.clear()


def _is_left_out(leaf: Leaf) -> bool:
    is_settled = leaf.held or leaf.stepped or leaf.inspected or leaf.in_eval
    return not is_settled and leaf.nonzero and (leaf.is_parameter or leaf.loose)
