"""Experiments that run after the program has ended, on copies taken while it ran."""

from __future__ import annotations

import contextlib
import io
import time
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from explorer.capture.graph import Graph, LiveNode
from explorer.capture.probes import finite_differences
from explorer.capture.probes.recurrence import Recurrence
from explorer.capture.probes.streams import Streams
from explorer.capture.probes.unrolled import RnnCall
from explorer.capture.tensors import tensors_in
from explorer.trace import FunctionProbe, Node, RecurrenceProbe

MAX_SITES = 16
MAX_ELEMENTS = 2_000_000  # copied for one sample
MIN_TIME_STEPS = 2
TIME_LIMIT_SECONDS = 3


def copied(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone().requires_grad_(value.requires_grad)
    return (
        [copied(item) for item in value]
        if type(value) in (list, tuple) and tensors_in(value)
        else value
    )


class Probes:
    def __init__(self, graph: Graph) -> None:
        self.functions: list[FunctionProbe] = []
        self.recurrences: list[RecurrenceProbe] = []
        self.nodes: list[LiveNode] = []  # that the results refer to
        self._graph = graph
        self._calls: Counter[tuple[type, int]] = Counter()
        self._samples: dict[tuple[type, int], tuple[Node, list[Any]]] = {}
        self._sampled_rnns: set[int] = set()
        self.replays: dict[LiveNode, Recurrence] = {}  # by the nodes of their results

    def sample_function(self, cls: type, arguments: list[Any]) -> list[Any] | None:
        """Copy the inputs of calls 1, 2, 4, 8...: a first call often gets a state of zeros."""
        key = cls, self._graph.stacks.current()
        if not torch.is_grad_enabled() or not self._graph.stacks.file_of(cls):
            return None
        self._calls[key] += 1
        calls, has_room = self._calls[key], key in self._samples or len(self._samples) < MAX_SITES
        due = calls <= 64 and (calls & (calls - 1) == 0 or calls == 3)
        return [copied(a) for a in arguments] if due and has_room and _is_small(arguments) else None

    def keep_function(self, cls: type, node: Node, sample: list[Any]) -> None:
        key = cls, node.stack
        if key not in self._samples or _zeros(sample) <= _zeros(self._samples[key][1]):
            self._samples[key] = node, sample

    def sample_recurrence(
        self,
        op: Callable[..., Any],
        args: tuple[Any, ...],
        outputs: list[Tensor],
        random_state: Tensor,
    ) -> None:
        """Copy the first call from each place. `random_state` is from just before the call."""
        stack = self._graph.stacks.current()
        if stack in self._sampled_rnns or len(self._sampled_rnns) == MAX_SITES:
            return
        call = RnnCall.parse(op.__name__, args)
        if call is None or call.time_steps < MIN_TIME_STEPS:
            return
        self._sampled_rnns.add(stack)
        if _is_small(args):
            results = [(self._graph.of([out])[0], out.output_nr) for out in outputs]
            output = copied(outputs[0]) if call.dropout else None
            replay = Recurrence(op, [copied(a) for a in args], results, random_state, output)
            self.replays |= {node: replay for node, _ in results}

    def run(self) -> None:
        deadline = time.monotonic() + TIME_LIMIT_SECONDS
        samples, self._samples = self._samples, {}
        replays, self.replays = dict.fromkeys(self.replays.values()), {}
        if not samples and not replays:
            return
        with (
            Streams(),
            torch.inference_mode(False),
            torch.enable_grad(),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            for (cls, _), (node, sample) in samples.items():
                with contextlib.suppress(
                    Exception
                ):  # a Function that will not replay is not judged
                    if time.monotonic() < deadline and (
                        found := finite_differences.probe(cls, node, sample)
                    ):
                        self.functions.append(found)
            self._replay(list(replays), deadline)

    def _replay(self, replays: list[Recurrence], deadline: float) -> None:
        """Rules read the inputs' gradients, so all of those come before any state's."""
        measured = []
        for replay in replays:
            with contextlib.suppress(RuntimeError):
                if time.monotonic() < deadline and (probe := replay.input_gradient()):
                    if not probe.states_omitted:
                        measured.append((replay, probe))
                    self.recurrences.append(probe)
                    self.nodes += [node for node, _ in replay.results]
        for replay, probe in measured:
            try:
                replay.add_states(probe, deadline)
            except RuntimeError:
                probe.states_omitted = "This call could not be replayed step by step."


def _is_small(values: Any) -> bool:
    tensors = tensors_in(values)
    plain = all(t.layout == torch.strided and not t.is_nested for t in tensors)
    return plain and sum(tensor.numel() for tensor in tensors) <= MAX_ELEMENTS


def _zeros(sample: list[Any]) -> int:
    return sum(not tensor.any() for tensor in tensors_in(sample))
