"""Which call made each tensor, and which gave it its dtype."""

from __future__ import annotations

from explorer.capture import events
from explorer.capture.observer import Observer
from explorer.trace.graph import Birth


class Births(Observer):
    def on_data_flow(self, flow: events.DataFlow) -> None:
        for result, storage, is_new in flow.results:
            if is_new and storage.born is None:
                storage.born = storage.dtype_born = Birth(flow.stack, flow.name)
                for index, operand in enumerate(flow.operands):
                    if operand.dtype is result.dtype:
                        storage.dtype_born = flow.operand_storages[index].dtype_born
                        break

    def after_construction(self, construction: events.Construction) -> None:
        if construction.result is not None and construction.result.requires_grad:
            leaf = self.context.graph.storages.leaf(construction.result)
            leaf.born = construction.site.stack
