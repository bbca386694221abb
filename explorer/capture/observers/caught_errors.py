"""Remarks on a model call whose error the script caught, since that training did not happen."""

from __future__ import annotations

from collections import Counter

from explorer.capture import events, remarks
from explorer.capture.context import Context
from explorer.capture.observer import Observer
from explorer.trace import Trace


class CaughtErrors(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._failed_calls: Counter[int] = Counter()  # by the stack of the outermost module's call
        context.levels.stay_full_while(lambda: bool(self._failed_calls))

    def on_failed_module_call(self, call: events.FailedModuleCall) -> None:
        graph = self.context.graph
        running = graph.modules.current
        # A checkpoint ends its recomputation early with an exception of its own.
        if running and running.parent is None and not graph.in_backward:
            self._failed_calls[running.data.stack] += 1

    def on_uncaught_error(self, event: events.UncaughtError) -> None:
        self._failed_calls.clear()

    def fill(self, trace: Trace) -> None:
        if not self.context.has_concluded or not self._failed_calls:
            return
        ((stack, times),) = self._failed_calls.most_common(1)
        if site := trace.site(stack):
            trace.remarks.append(remarks.caught(self.context.stacks.place(site), times))
            trace.gaps.add("caught-error")
