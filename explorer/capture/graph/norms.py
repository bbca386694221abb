"""The norms of the gradients in one backward pass, each taken only once."""

from __future__ import annotations

from collections.abc import Iterable

from torch import Tensor

from explorer.capture.graph.nodes import Gradients, Graph, LiveNode
from explorer.capture.graph.readings import Reading
from explorer.capture.graph.repeats import KEEP_THE_NORM
from explorer.trace.graph import Node

_ADD = "AddBackward0"
PASS_THE_NORM_ON = KEEP_THE_NORM | {_ADD}
_ANY = -1  # in place of the id of a gradient that we have not seen
_SUMMED = (0, None, None)  # in place of a gradient that is one of several for the same output


class PassNorms:
    """What a node receives is usually the very tensor that another has just sent."""

    def __init__(self, graph: Graph, roots: Iterable[LiveNode]) -> None:
        self.nested = False  # another pass has run inside this one, with buffers of its own
        self._hooks, self._measure = graph.hooks, graph.readings.norm
        # The id and the norm of the gradient on its way to each (node, output). One that may not
        # be on its way after all is held too, so that no other gets its id.
        self._on_the_way: dict[tuple[int, int], tuple[int, Reading, Tensor | None]] = {
            (root.data.id, output): _SUMMED  # with the gradient that the pass starts from
            for root in roots
            for output in range(len(root.data.outputs))
        }

    def received(self, node: LiveNode, gradients: Gradients) -> tuple[Reading, ...]:
        # A leaf can have hooks from before the recording.
        if self.nested or self._hooks.programs_own or node.leaf is not None:
            return tuple(map(self._measure, gradients))
        if len(gradients) == 1:  # most nodes
            sent, norm, _ = self._on_the_way.pop((node.data.id, 0), _SUMMED)
            is_known = sent == id(gradients[0]) or sent == _ANY
            return (norm if is_known else self._measure(gradients[0]),)
        norms: list[Reading] = []
        for gradient in gradients:
            sent, norm, _ = self._on_the_way.pop((node.data.id, len(norms)), _SUMMED)
            norms.append(norm if sent in (id(gradient), _ANY) else self._measure(gradient))
        return tuple(norms)

    def sent(
        self,
        node: LiveNode,
        gradients: Gradients,
        received: Gradients,
        norms_in: tuple[Reading, ...],
    ) -> tuple[Reading, ...]:
        data = node.data
        if self.nested or self._hooks.programs_own or len(gradients) != len(data.inputs):
            return tuple(map(self._measure, gradients))
        # A custom backward may write to its gradient before it passes it on.
        first = received[0] if received and data.function is None else None
        keeps_norm, on_the_way = data.name in KEEP_THE_NORM, self._on_the_way
        norms: list[Reading] = []
        for edge in data.inputs:
            gradient = gradients[len(norms)]
            if gradient is None:
                norms.append(None)
                continue
            norm = norms_in[0] if keeps_norm or gradient is first else self._measure(gradient)
            norms.append(norm)
            if edge is not None:
                on_the_way[edge] = _SUMMED if edge in on_the_way else (id(gradient), norm, None)
        return tuple(norms)

    def pass_on(self, data: Node, gradient: Tensor | None, norm: Reading) -> None:
        """For a quiet node in `PASS_THE_NORM_ON`. A sum usually sends just what it received."""
        entry = (id(gradient), norm, gradient) if data.name == _ADD else (_ANY, norm, None)
        for edge in data.inputs:
            if edge is not None:
                self._on_the_way[edge] = entry
