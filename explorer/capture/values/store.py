"""The copies of one iteration, and the budgets that bound them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, TypeVar

from torch import Tensor

from explorer.capture.values.copies import Copy, copy_of
from explorer.trace import Trace
from explorer.trace.sections.values import Detail, RunValues, TensorValues, Values

K = TypeVar("K", bound=Hashable)
Budget = Literal["nodes", "modules", "leaves", "gradients", "faults"]

# Work is counted in copies. A large tensor counts as one more for each `ELEMENTS_PER_COPY`.
ELEMENTS_PER_COPY = 2**14
BUDGETS: dict[Budget, int] = {
    "nodes": 500,
    "modules": 1000,
    "leaves": 1000,
    "gradients": 4000,  # with slopes and saved tensors, in all of the iteration's passes
    "faults": 4000,  # and losses
}
MAX_WHOLE = 2**18  # elements, in all of an iteration's copies that are yet to be summarised
MAX_AT_ONCE = 64  # `stack` and `unbind` have a tensor for each time step


@dataclass(slots=True)
class RunCopies:
    """As `RunValues`."""

    received: dict[int, Copy] = field(default_factory=dict)
    sent: dict[int, Copy] = field(default_factory=dict)
    slopes: dict[int, Copy] = field(default_factory=dict)
    saved: dict[str, Copy] = field(default_factory=dict)
    grad: dict[Literal["before", "after"], Copy] = field(default_factory=dict)


@dataclass(slots=True)
class LeafRun:
    """All that one backward pass adds to a leaf's `.grad`."""

    run: RunCopies
    had_grad: bool
    is_repeated: bool = False  # each reentrant checkpoint brings its own share


class IterationCopies:
    """The caller sees to it that torch calls are not recorded meanwhile."""

    def __init__(self, detail: Detail, may_look: bool) -> None:
        self.detail: Detail = detail
        self.results: dict[int, dict[int, Copy]] = defaultdict(dict)  # by node and output
        self.leaves: dict[int, Copy | None] = {}
        self.runs: dict[tuple[int, int], RunCopies] = defaultdict(RunCopies)  # by pass and node
        self.accumulations: dict[tuple[int, int], LeafRun] = {}  # by pass and node
        self.boundaries: set[int] = set()  # the nodes of module results and losses
        self.of_faults: set[int] = set()
        self.calls: dict[int, int] = defaultdict(int)  # how often each module has returned
        self.room = dict(BUDGETS)
        self.work = 0
        self._may_look = may_look
        self._whole = 0

    def copy(self, tensor: Tensor | None, budget: Budget) -> Copy | None:
        if tensor is None:
            return None
        size = tensor.numel()
        work = 1 + size // ELEMENTS_PER_COPY
        if work > self.room[budget]:
            return None
        self.room[budget] -= work
        self.work += work
        is_whole = work == 1 and self._whole + size <= MAX_WHOLE
        if is_whole:
            self._whole += size
        return copy_of(tensor, self._may_look, is_whole)

    def copies(self, tensors: Iterable[tuple[K, Tensor | None]], budget: Budget) -> dict[K, Copy]:
        found = {}
        for key, tensor in islice(tensors, MAX_AT_ONCE):
            if copy := self.copy(tensor, budget):
                found[key] = copy
        return found

    def keep_only_boundaries(self) -> None:
        self.detail = "modules"
        for node in self.results.keys() - self.boundaries - self.of_faults:
            del self.results[node]


def section_of(iterations: dict[int, IterationCopies], trace: Trace) -> Values:
    """For the iterations, passes and nodes that the trace holds. Equal tensors are stored once."""
    values, numbers = Values(), dict[TensorValues, int]()

    def indices(copies: Iterable[tuple[K, Copy | None]]) -> dict[K, int]:
        found = {}
        for key, copy in copies:
            if copy is not None and (tensor := copy.read()) is not None:
                found[key] = numbers.setdefault(tensor, len(numbers))
        return found

    passes = {backward.index for backward in trace.passes}
    for index in sorted(iterations.keys() & {each.index for each in trace.iterations}):
        kept = iterations[index]
        values.detail[index] = kept.detail
        values.of_faults |= kept.of_faults
        values.leaves[index] = indices(kept.leaves.items())
        for node, results in kept.results.items():
            if results and node in trace.nodes:
                values.results[node] = indices(results.items())
        for (backward, node), run in kept.runs.items():
            if backward in passes and node in trace.nodes:
                values.runs.setdefault(backward, {})[node] = RunValues(
                    indices(run.received.items()),
                    indices(run.sent.items()),
                    indices(run.slopes.items()),
                    indices(run.saved.items()),
                    indices(run.grad.items()),
                )
    values.tensors = list(numbers)
    return values
