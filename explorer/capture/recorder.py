"""Watches a program's torch calls without changing what they do. See docs/capture.md."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any

from explorer.capture import emitters, events, remarks
from explorer.capture.context import Context, Simulate
from explorer.capture.graph import snapshot
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.light.emitters import TWO_LEVEL_EMITTERS
from explorer.capture.light.levels import Plan
from explorer.capture.observer import Observer
from explorer.capture.observers import OBSERVERS, OF_VALUES
from explorer.capture.probes import PROBES
from explorer.capture.probes.probe import Guard, unguarded
from explorer.capture.stacks import message_of
from explorer.trace import Trace
from explorer.trace.endings import Error
from explorer.trace.graph import Leaf, Progress

IN_FULL = Plan()


class Recorder:
    """A context manager. `trace()` gives what has been seen so far, during or after it."""

    _in_use = threading.Lock()

    def __init__(
        self,
        names: dict[str, str] | None = None,
        simulate: Simulate = "never",
        on_progress: Callable[[], None] = lambda: None,
        extra_observers: Iterable[type[Observer]] = (),
        values: bool = True,
        plan: Plan = IN_FULL,
    ) -> None:
        """Without `values`, the trace holds no element of any tensor."""
        self._context = context = Context(names or {}, simulate, on_progress, plan)
        self._values = values
        self.stacks = context.stacks
        self._probes = [probe(context) for probe in PROBES]
        kinds = [each for each in OBSERVERS if values or each not in OF_VALUES]
        self._observers = [observer(context) for observer in (*kinds, *extra_observers)]
        self._observers += self._probes
        context.dispatcher.add(self._observers)
        self._error: Error | None = None
        self._traceback = ""

    def __enter__(self) -> Recorder:
        if not self._in_use.acquire(blocking=False):
            raise RuntimeError("A recording is already running in this process; end it first.")
        context = self._context
        context.undo.callback(self._in_use.release)
        context.shield.install(context.undo)
        for emitter in TWO_LEVEL_EMITTERS if context.levels.may_go_light else emitters.EMITTERS:
            emitter(context).install()
        for observer in self._observers:
            with context.shield.harmless(type(observer).__name__):
                observer.install()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        tb: TracebackType | None,
    ) -> None:
        self._context.undo.close()
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self.ended_with(error)

    def ended_with(self, error: BaseException) -> None:
        """The program did not catch this."""
        context, name, tb = self._context, type(error).__name__, error.__traceback__
        context.emit(Observer.on_uncaught_error, events.UncaughtError(name, context.site(), error))
        site = next(iter(self.stacks.of_traceback(tb)), None)
        where = (site.file, site.line) if site else ()
        self._error = Error(name, message_of(error), *where)
        self._traceback = self.stacks.format(error)

    def leave_processes_to_caller(self) -> None:
        """It records those that `multiprocessing` starts, so they need no remark."""
        self._context.caller_records_processes = True

    def report_to(self, on_progress: Callable[[], None]) -> None:
        """For a new process, which should be heard from at its first node, and in full."""
        self._context.levels.stay_full()
        self._context.on_progress = on_progress
        self._context.report_at_next_node()

    @property
    def progress(self) -> Progress:
        return self._context.graph.progress

    @property
    def has_blind_spots(self) -> bool:
        """Whether something may have trained where it was not recorded."""
        return bool(self._context.remarks.gaps) or self._context.started_unrecorded_process

    @property
    def iteration(self) -> int:
        return self._context.graph.timeline.current.index

    @property
    def training_steps(self) -> int:
        return self._context.graph.timeline.training_steps

    @property
    def extent(self) -> str:
        """How far the training has come, in words that can follow "after"."""
        graph = self._context.graph
        if graph.passes and graph.timeline.has_had_optimizer and not graph.timeline.has_stepped:
            return f"{graph.passes:,} backward passes with no optimizer step"
        return f"step {self.training_steps:,}"

    @property
    def node_count(self) -> int:
        return self._context.graph.count

    def conclude(self, variables: dict[str, Any], guard: Guard = unguarded) -> None:
        """The program is over: take a last look at its variables, and run the probes."""
        self.end(variables)
        self.experiment(guard)

    def end(self, variables: dict[str, Any]) -> None:
        """The first half of `conclude`."""
        context = self._context
        context.has_concluded = True
        end = events.ProgramEnd("variables", context.site(), variables)
        context.emit(Observer.on_program_end, end)

    @property
    def has_experiments(self) -> bool:
        return any(probe.is_pending for probe in self._probes)

    def experiment(self, guard: Guard) -> None:
        context = self._context
        with context.intercepting():
            for probe in self._probes:
                with context.shield.harmless(type(probe).__name__):
                    probe.run(guard)

    def leave_early(self) -> None:
        """After `conclude`, give the program back its plain torch before the block ends."""
        self._context.levels.stay_full()
        emitters.uninstall_soon(self._context)

    def experiments_beyond(self, trace: Trace) -> Trace:
        """What `with_experiments` must add to a trace that was taken before `experiment`."""
        context, found = self._context, Trace()
        for probe in self._probes:
            with context.shield.harmless(type(probe).__name__):
                snapshot.add_nodes(found, probe.referenced(), but=trace.nodes)
                probe.fill(found)
        found.remarks = [*context.remarks.sentences, *found.remarks]
        found.gaps |= context.remarks.gaps
        return found

    def trace(self) -> Trace:
        context = self._context
        context.levels.catch_up()
        if self.stacks.saw_compiled_code:
            context.remarks.add(remarks.COMPILE)
        trace = Trace(
            error=self._error,
            traceback=self._traceback,
            progress=context.graph.progress,
            sources=self.stacks.sources,
            stacks=self.stacks.all,
        )
        referenced: list[LiveNode | Leaf] = []
        for observer in self._observers:
            with context.shield.harmless(type(observer).__name__):
                referenced += observer.referenced()
        snapshot.add_graph(trace, context.graph, referenced)
        for observer in self._observers:
            with context.shield.harmless(type(observer).__name__):
                observer.fill(trace)
        trace.remarks = [*context.remarks.sentences, *trace.remarks]
        trace.gaps |= context.remarks.gaps
        if trace.error is not None:
            trace.status = "raised"
        return trace if self._values else trace.without_values()
