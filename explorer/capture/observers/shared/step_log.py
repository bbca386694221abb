"""Which call made each tensor, and from which others. Tensors outside the graph count too.

A step refers to the steps of its operands. Once it is no longer recent it lets go of them, so a
value that is carried through a whole run keeps only a bounded history alive.
"""

from __future__ import annotations

from collections import deque

import torch
from msgspec import Struct
from torch import Tensor
from torch.nn import Parameter

from explorer.capture import events, internals
from explorer.capture.context import Context
from explorer.capture.graph.modules import LiveCall
from explorer.capture.graph.readings import Readings
from explorer.capture.tensors import StorageFacts, has_real_values
from explorer.trace.sections.provenance import Range

KEEP_FIRST = 4096  # steps that never lose their operands: data is prepared early
KEEP_LAST = 8192
MEASURE_FIRST = 512  # steps whose floats are measured, if they need no gradient
MAX_MEASURED = 4_000_000  # elements
MAX_VIEWS = 256  # told apart for one storage
_INTEGERS = frozenset({torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8})
_UNWRITTEN = frozenset({"empty", "empty_like", "new_empty", "empty_strided", "new"})
_WRITERS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__", "__ifloordiv__")


class LiveStep(Struct, eq=False, gc=False):
    """As `TensorStep`. It refers only to older steps, so it is never part of a cycle."""

    op: str
    stack: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    sources: tuple[LiveStep, ...] | None  # None once they are forgotten
    call: LiveCall | None = None
    node: int | None = None
    non_finite: bool = False
    range: Range | None = None
    is_parameter: bool = False
    frozen_at: int | None = None
    flagged: tuple[int, int] | None = None  # the stack that set `requires_grad`, and the step count


class StepLog:
    def __init__(self, context: Context) -> None:
        self.recent: deque[LiveStep] = deque()
        self._graph = context.graph
        self._modules = context.graph.modules
        self._count = 0

    def of(self, tensor: Tensor, stack: int) -> LiveStep:
        """`stack` is where the tensor is used now, in case nothing is known of it."""
        storage = self._graph.storages.facts(tensor)
        known: LiveStep | None = storage.step_of(tensor)
        return known or self._unseen(tensor, storage, stack)

    def add(self, flow: events.DataFlow) -> None:
        """This runs for every torch call."""
        name, stack = flow.name, flow.stack
        sources: list[LiveStep] = []
        for storage in flow.operand_storages:
            step = storage.step
            if step is None or storage.views is not None:
                tensor = flow.operands[len(sources)]
                step = storage.step_of(tensor) or self._unseen(tensor, storage, stack)
            sources.append(step)
        made_from, call = tuple(sources), self._modules.current
        node = flow.nodes[-1].data.id if flow.nodes else None
        for tensor, storage, is_new in flow.results:
            is_operand = not is_new and id(tensor) in map(id, flow.operands)
            if tensor.is_nested or (is_operand and not _is_write(name, tensor, storage)):
                continue
            dtype, non_finite = tensor.dtype, storage.non_finite is not None
            # Unlike a `Size`, a plain tuple is soon dropped by the garbage collector.
            step = LiveStep(name, stack, (*tensor.shape,), dtype, made_from, call, node, non_finite)
            if is_new or is_operand:
                if dtype in _INTEGERS or (node is None and self._count < MEASURE_FIRST):
                    step.range = None if name in _UNWRITTEN else _extremes(tensor)
                if is_operand:
                    self._note_write(tensor, storage, step)
                else:
                    storage.step = step
            elif storage.views is None:
                storage.views = {id(tensor): step}
            else:
                if len(storage.views) == MAX_VIEWS:
                    del storage.views[next(iter(storage.views))]
                storage.views[id(tensor)] = step
            self._keep(step)

    def note_flag(self, tensor: Tensor, stack: int) -> None:
        step = self.of(tensor, stack)
        if tensor.requires_grad:
            step.frozen_at, step.flagged = None, (stack, self._count)
        else:
            step.frozen_at, step.flagged = stack, None

    def flagged_late(self, tensor: Tensor, stack: int) -> int | None:
        """The stack that set `requires_grad`, if a node was made of the tensor only before that."""
        step = self.of(tensor, stack)
        if step.flagged is None:
            return None
        for age, user in enumerate(reversed(self.recent)):
            if user.node is not None and step in (user.sources or ()):
                return step.flagged[0] if self._count - age <= step.flagged[1] else None
        return None

    def _keep(self, step: LiveStep) -> None:
        self._count += 1
        self.recent.append(step)
        if self._count > KEEP_LAST:
            oldest = self.recent.popleft()
            if self._count > KEEP_FIRST + KEEP_LAST and oldest.sources:
                oldest.sources = None

    def _note_write(self, tensor: Tensor, storage: StorageFacts, write: LiveStep) -> None:
        base = internals.base(tensor)
        if storage.views is None or id(tensor) not in storage.views:
            storage.step = write
            return
        storage.views[id(tensor)] = write
        if base is not tensor and storage.step is not None:  # as in `x[0].fill_(1)`
            sources = storage.step, write
            storage.step = LiveStep(write.op, write.stack, base.shape, base.dtype, sources)
            storage.step.non_finite = write.non_finite
            self._keep(storage.step)

    def _unseen(self, tensor: Tensor, storage: StorageFacts, stack: int) -> LiveStep:
        """It was made before the recording, in another process, or by `torch.LongTensor(…)`."""
        shape = () if tensor.is_nested else tensor.shape
        step = LiveStep("", stack, shape, tensor.dtype, ())
        step.is_parameter = isinstance(tensor, Parameter)
        if tensor.dtype in _INTEGERS or self._count < MEASURE_FIRST:
            step.range = _extremes(tensor)
        if storage.step is None:
            storage.step = step
        return step


def _is_write(name: str, tensor: Tensor, storage: StorageFacts) -> bool:
    """Unlike a `to` that has nothing to do. The updates of a parameter are no part of its past."""
    if storage.leaves or isinstance(tensor, Parameter):
        return name == "copy_"
    if name in ("requires_grad_", "detach_"):
        return False
    return name in _WRITERS or (name.endswith("_") and not name.endswith("__"))


def _extremes(tensor: Tensor) -> Range | None:
    is_at_hand = Readings.at_once and tensor.is_cpu
    if not is_at_hand or tensor.requires_grad or not has_real_values(tensor):
        return None
    size = tensor.numel()
    if size > MAX_MEASURED or tensor.dtype is torch.bool:
        return None
    try:
        low, high = (tensor, tensor) if size == 1 else tensor.aminmax()
    except RuntimeError:  # a dtype without arithmetic
        return None
    least, greatest = low.item(), high.item()
    return Range(least, greatest) if least - least == greatest - greatest == 0 else None


def range_of(tensor: Tensor) -> Range | None:
    """For a call that has failed, so it may wait for a GPU."""
    if not has_real_values(tensor) or tensor.dtype is torch.bool:
        return None
    try:
        with internals.without_dispatch_modes():
            values, nans, infinities = tensor.detach(), 0, 0
            if values.is_floating_point() and not values.isfinite().all():
                nans, infinities = int(values.isnan().sum()), int(values.isinf().sum())
                values = values[values.isfinite()]
            if not values.numel():
                return Range(None, None, nans, infinities)
            low, high = values.aminmax()
            return Range(low.item(), high.item(), nans, infinities)
    except RuntimeError:  # a dtype without arithmetic, or a GPU that an assertion has stopped
        return None
