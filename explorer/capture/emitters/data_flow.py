"""Says which tensors a call computed from which, in one form for every kind of call."""

from __future__ import annotations

from torch import Tensor

from explorer.capture import events
from explorer.capture.call_sites import CallSite
from explorer.capture.context import Context
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.graph.repeats import TorchCall
from explorer.capture.observer import Observer

ALL = slice(None)


class DataFlows:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._facts = context.graph.storages.facts
        self._listeners = context.dispatcher.listeners(Observer.on_data_flow)

    def emit(
        self,
        name: str,
        stack: int,
        operands: list[Tensor],
        outputs: list[Tensor],
        nodes: list[LiveNode],
        used: slice = ALL,
        call: TorchCall | None = None,
    ) -> None:
        """`used` picks the operands whose values the call used.

        The caller sees to it that torch calls are not recorded meanwhile.
        """
        facts, storages, results = self._facts, [], []
        for tensor in operands:
            storages.append(facts(tensor))
        sources, source_storages = operands, storages
        if used is not ALL:
            sources, source_storages = operands[used], storages[used]
        for tensor in outputs:
            storage = facts(tensor)
            results.append((tensor, storage, storage not in source_storages))
        context = self._context
        site = CallSite(context.stacks, context.phases, stack)
        flow = events.DataFlow(
            name, site, stack, operands, storages, sources, source_storages, results, nodes, call
        )
        context.dispatcher.send(self._listeners, flow)
