"""Replays an RNN call to see the gradient at each time step, which a fused node hides."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from explorer.capture import internals
from explorer.capture.graph.nodes import Gradients, LiveNode
from explorer.capture.graph.readings import Readings
from explorer.capture.probes.unrolled import unroll
from explorer.capture.rnn_calls import RnnCall, State
from explorer.trace.norms import pack_norm
from explorer.trace.sections.recurrence import RecurrenceProbe, StateGradient

MAX_PASSES = 3  # whose gradients are kept for one call
TOO_SLOW = "Replaying this call step by step would take too long."
_STATES: tuple[Literal["h", "c"], ...] = ("h", "c")
_TOLERANCE = 1e-3  # between the call's output and the replay's, relative
_OTHER_MASKS = "The dropout between its layers could not be reproduced."


class RnnReplay:
    """Replays on the CPU, whose random stream the caller puts back afterwards."""

    def __init__(
        self,
        op: Callable[..., Any],
        args: list[Any],
        results: list[tuple[LiveNode, int]],
        random_state: Tensor,
        output: Tensor | None,
    ) -> None:
        """`output` is given if the call used dropout, to check that we draw the same masks."""
        self.results = results  # the node and output number of each tensor that the call returned
        self._op, self._args = op, args
        self._random_state, self._output = random_state, output
        self._received: dict[int, dict[int, Tensor]] = {}  # by the pass, and then by the result

    def receive(self, node: LiveNode, received: Gradients, backward: int) -> None:
        """Keep the gradients of the first passes that bring any."""
        if backward not in self._received and len(self._received) == MAX_PASSES:
            return
        for index, (result, output) in enumerate(self.results):
            gradient = received[output] if result is node else None
            if gradient is not None:
                self._received.setdefault(backward, {})[index] = gradient.detach().clone()

    def probes(self) -> list[RecurrenceProbe]:
        """One for each pass, with nothing measured yet."""
        output, final = (node.data.id for node, _ in self.results[:2])
        return [
            RecurrenceProbe(output, [], states_omitted=TOO_SLOW, backward=backward, final=final)
            for backward in self._received
        ]

    def add_input(self, probe: RecurrenceProbe) -> None:
        args, call = self._prepare()
        outputs = self._op(*args)
        if self._drew_the_same_masks(outputs[0]):
            (gradient,) = self._gradients(probe, outputs, [call.input])
            probe.norms = _norms(call.by_step(call.time_major(gradient)))

    def add_states(self, probes: list[RecurrenceProbe], deadline: float) -> None:
        """Raises `TimeoutError` if that would not be done by the deadline."""
        _, call = self._prepare()
        now = time.monotonic()
        # Backward cannot be interrupted, and takes about twice as long as forward.
        outputs, runs = unroll(call, now + (deadline - now) / (1 + 2 * len(probes)))
        is_faithful = self._drew_the_same_masks(outputs[0])
        for probe in probes:
            probe.states_omitted = "" if is_faithful else _OTHER_MASKS
            if is_faithful:
                probe.states = self._states(probe, call, outputs, runs)
                probe.batch_sizes = [] if call.batch_sizes is None else call.batch_sizes.tolist()

    def _states(
        self, probe: RecurrenceProbe, call: RnnCall, outputs: list[Tensor], runs: list[list[State]]
    ) -> list[StateGradient]:
        tensors = [tensor for run in runs for state in run for tensor in state]
        norms = _norms(self._gradients(probe, outputs, tensors))
        received = self._received_in(probe)
        kinds = _STATES[: len(call.initial)]
        length = call.time_steps * len(kinds)
        states = []
        for index in range(len(runs)):
            layer, direction = divmod(index, call.directions)
            own = norms[index * length : (index + 1) * length]
            for offset, kind in enumerate(kinds):
                state = StateGradient(layer, bool(direction), kind, own[offset :: len(kinds)])
                if kind == "h" and layer == call.layers - 1 and 0 in received:
                    half = received[0].chunk(call.directions, -1)[direction]
                    state.from_output = _norms(call.by_step(call.time_major(half)))
                if 1 + offset in received:
                    state.from_final = _by_last_step(call, received[1 + offset][index], state)
                states.append(state)
        return states

    def _drew_the_same_masks(self, replayed: Tensor) -> bool:
        if self._output is None:
            return True
        with internals.unobserved():  # a simulated GPU draws from the CPU's stream
            if not self._output.is_cpu:
                return False
        expected = _on_cpu(self._output)
        tolerance = max(_TOLERANCE, 2 * torch.finfo(self._output.dtype).eps)
        return bool((replayed - expected).norm() <= tolerance * expected.norm())

    def _prepare(self) -> tuple[list[Any], RnnCall]:
        args = _on_cpu(self._args)
        args[0].requires_grad_()
        call = RnnCall.parse(self._op.__name__, args)
        assert call is not None
        torch.set_rng_state(self._random_state)
        return args, call

    def _received_in(self, probe: RecurrenceProbe) -> dict[int, Tensor]:
        assert probe.backward is not None
        return {index: _on_cpu(each) for index, each in self._received[probe.backward].items()}

    def _gradients(
        self, probe: RecurrenceProbe, outputs: Sequence[Tensor], inputs: list[Tensor]
    ) -> Sequence[Tensor]:
        # With `grad_outputs` in place of this sum, torch would import SymPy, which takes a second.
        received = self._received_in(probe).items()
        terms = [(outputs[index] * gradient.conj()).real.sum() for index, gradient in received]
        total = torch.stack(terms).sum()
        return torch.autograd.grad(total, inputs, retain_graph=True, materialize_grads=True)


def _norms(gradients: Sequence[Tensor]) -> list[float]:
    if len({gradient.shape for gradient in gradients}) > 1:
        return _norms_apart(gradients)
    # All at once, in double precision: the squares may lie beyond their own dtype's range.
    sizes = torch.stack(list(gradients)).flatten(1).abs().double()
    return [pack_norm(each) for each in torch.linalg.vector_norm(sizes, dim=1).tolist()]


def _norms_apart(gradients: Sequence[Tensor]) -> list[float]:
    return [norm or 0.0 for norm in Readings().norms_now(gradients)]


def _by_last_step(call: RnnCall, gradient: Tensor, state: StateGradient) -> list[float]:
    """A final state's gradient enters at the step where each sequence of the batch ends."""
    if state.reverse or call.batch_sizes is None:
        norms = [0.0] * call.time_steps
        norms[0 if state.reverse else -1] = _norms_apart([gradient])[0]
        return norms
    sizes = itertools.pairwise([*call.batch_sizes.tolist(), 0])
    return _norms([gradient[going_on:present] for present, going_on in sizes])


def _on_cpu(value: Any) -> Any:
    """Half precision becomes single: under autocast one call mixes the two."""
    if isinstance(value, list):
        return [_on_cpu(item) for item in value]
    if not isinstance(value, Tensor):
        return value
    is_half = value.dtype in (torch.float16, torch.bfloat16)
    return (value.float() if is_half else value).detach().cpu()
