"""Copies the second forward pass of training onto a tape, and then stops listening.

The first pass is passed over: a layer that starts at zero still hides all that comes before it.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from explorer.capture import events, internals
from explorer.capture.context import Context
from explorer.capture.observer import Observer
from explorer.capture.replay.origins import Origins, is_plain, key_of
from explorer.capture.replay.tape import Kind, Operand, Step, Tape, Value
from explorer.capture.stacks import is_torchs

MAX_STEPS = 4000
MAX_COPIED = 4_000_000  # elements of the weights and the batch
MAX_COMPUTED = 32_000_000  # elements of all the results
MAX_DATA = 500_000  # a call on more data than this picks a batch, which is copied instead
MAX_DATA_STEPS = 1000  # and so is a batch that takes more calls than this to prepare
_UNREPEATABLE = ("rand", "empty", "normal", "uniform", "bernoulli", "multinomial", "poisson")
_SIMPLE = (bool, int, float, complex, str, range, type(None), type(...), numpy.generic)
_OF_TORCH = (torch.dtype, torch.layout, torch.memory_format, torch.Size)


class _NotReplayableError(Exception):
    pass


class Taping:
    """Get it with `context.shared(Taping)`, in a probe's constructor."""

    def __init__(self, context: Context) -> None:
        self.tape: Tape | None = None  # once it is complete
        self.excess = ""  # how the pass is too large to be copied, if it is
        self._context = context
        self._storages = context.graph.storages
        self._origins = Origins(self._storages)
        self._open: Tape | None = None
        self._slots: dict[Hashable, int] = {}
        self._has_trained = False
        self._copied = self._computed = self._data_steps = 0
        context.dispatcher.listen(Observer.on_op, self._on_op)
        context.dispatcher.listen(Observer.before_backward, self._before_backward)

    def _before_backward(self, start: events.BackwardStart) -> None:
        if not start.trains:
            return
        if not self._has_trained:
            self._has_trained, self._open = True, Tape()
            self._origins.make_room()
            return
        tape, loss = self._open, start.outputs[0]
        if tape is not None and isinstance(loss, Tensor) and is_plain(loss):
            tape.loss = self._slots.get(key_of(loss, self._storages), -1)
            self.tape = tape if tape.loss >= 0 else None
        self._stop()

    def _stop(self) -> None:
        self._open, self._slots, self._origins = None, {}, Origins(self._storages)
        self._context.dispatcher.mute(Observer.on_op, self._on_op)
        self._context.dispatcher.mute(Observer.before_backward, self._before_backward)

    def _on_op(self, op: events.Op) -> None:
        if not op.nodes:
            with internals.without_dispatch_modes():
                self._origins.note(op)
        tape = self._open
        if tape is None or not op.outputs or not all(map(is_plain, (*op.inputs, *op.outputs))):
            return
        try:
            with internals.without_dispatch_modes():
                self._add(tape, op)
        except _NotReplayableError:
            for output in op.outputs:  # whatever reads it gets a copy
                self._slots.pop(key_of(output, self._storages), None)
        if len(tape.steps) > MAX_STEPS:
            self.excess = f"it has over {MAX_STEPS:,} torch calls"
        elif self._copied > MAX_COPIED:
            self.excess = f"its weights and its batch have over {MAX_COPIED:,} elements"
        elif self._computed > MAX_COMPUTED:
            self.excess = f"it computes over {MAX_COMPUTED:,} elements"
        if self.excess:
            self._stop()

    def _add(self, tape: Tape, op: events.Op) -> None:
        if not (torch.is_grad_enabled() and is_torchs(op.function)) or _reads_a_weight(op):
            raise _NotReplayableError
        if not op.nodes and not self._takes_data_step(op):
            raise _NotReplayableError
        inputs: list[int] = []
        args = self._argument(tape, op.args, inputs)
        kwargs = {name: self._argument(tape, each, inputs) for name, each in op.kwargs.items()}
        node = next(iter(self._context.graph.of(op.outputs)), None)
        step = Step(op.name, op.function, args, kwargs, inputs, op.site.stack, node)
        is_data = all(tape.values[slot].kind == "data" for slot in inputs)
        for output in op.outputs:
            key, slot = key_of(output, self._storages), len(tape.values)
            if key in self._slots and any(output is each for each in op.inputs):
                step.written[slot] = step.written.get(self._slots[key], self._slots[key])
            value = Value(tuple(output.shape), output.dtype, "computed", step)
            if is_data:
                value.kind, value.origin = "data", self._origins.of(output)
            self._slots[key] = slot
            self._computed += output.numel()
            tape.values.append(value)
            step.outputs.append(slot)
        tape.steps.append(step)

    def _takes_data_step(self, op: events.Op) -> bool:
        if any(word in op.name for word in _UNREPEATABLE):
            return False
        if any(each.requires_grad for each in op.inputs):  # as `detach` or `argmax` does
            return True
        size = sum(each.numel() for each in op.inputs)
        self._data_steps += 1
        has_room = self._data_steps < MAX_DATA_STEPS and self._copied + size < MAX_COPIED / 2
        return size <= MAX_DATA and has_room

    def _argument(self, tape: Tape, value: Any, inputs: list[int]) -> Any:
        """A copy with an `Operand` for each tensor, whose slot is added to `inputs`."""
        if isinstance(value, Tensor):
            inputs.append(self._slot(tape, value))
            return Operand(inputs[-1])
        if isinstance(value, torch.device):
            return "cpu"
        if isinstance(value, _SIMPLE + _OF_TORCH):
            return value
        if type(value) is slice:
            return slice(*self._argument(tape, (value.start, value.stop, value.step), inputs))
        if type(value) in (list, tuple) and len(value) <= MAX_STEPS:
            return type(value)(self._argument(tape, each, inputs) for each in value)
        if type(value) is numpy.ndarray and value.dtype.kind in "bi" and value.size <= MAX_STEPS:
            return value.copy()
        raise _NotReplayableError

    def _slot(self, tape: Tape, tensor: Tensor) -> int:
        key = key_of(tensor, self._storages)
        if key not in self._slots:
            self._copied += tensor.numel()
            if self._copied > MAX_COPIED:
                raise _NotReplayableError
            tape.is_whole &= tensor.grad_fn is None
            value = Value(tuple(tensor.shape), tensor.dtype, _kind(tensor))
            value.copy, value.origin = tensor.detach().clone(), self._origins.of(tensor)
            self._slots[key] = len(tape.values)
            tape.values.append(value)
        return self._slots[key]


def _kind(tensor: Tensor) -> Kind:
    if tensor.grad_fn is not None:
        return "computed"
    return "weight" if tensor.requires_grad or isinstance(tensor, nn.Parameter) else "data"


def _reads_a_weight(op: events.Op) -> bool:
    """As an update by hand does."""
    return op.name == "grad" or (op.name == "data" and op.inputs[0].requires_grad)
