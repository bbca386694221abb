"""What the emitters and the observers of one recording all work with."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, Literal, Protocol, TypeVar

import torch
from torch.compiler import is_compiling

from explorer.capture import internals, patches, remarks
from explorer.capture.call_sites import CallSite
from explorer.capture.dispatch import Dispatcher
from explorer.capture.graph.modules import Modules
from explorer.capture.graph.nodes import Graph
from explorer.capture.light.levels import Levels, Plan
from explorer.capture.phases import Phases
from explorer.capture.remarks import Remarks
from explorer.capture.shield import Shield
from explorer.capture.stacks import Stacks
from explorer.capture.tensors import Storages

T = TypeVar("T")
Original = Callable[..., Any]  # the function that a wrapper stands in for
Simulate = Literal["never", "on-demand", "always"]
MAX_NODES_BETWEEN_REPORTS = 2000


class Interceptor(Protocol):
    """Makes the program's torch calls for it, and may alter them. Unlike an observer, it raises."""

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def inside_torch(self) -> AbstractContextManager[object]:
        """Goes on intercepting where the recorder sees no ops, as in a backward pass."""


class Context:
    def __init__(
        self,
        names: dict[str, str],
        simulate: Simulate,
        on_progress: Callable[[], None],
        plan: Plan,
    ) -> None:
        self.simulate = simulate
        self.stacks = Stacks(names)
        self.phases = Phases()
        self.graph = Graph(self.stacks, Modules(self.stacks), Storages())
        self.levels = Levels(self.graph, plan)
        self.remarks = Remarks()
        self.shield = Shield(self.remarks)
        self.dispatcher = Dispatcher(self.shield)
        self.emit = self.dispatcher.emit
        self.interceptor: Interceptor | None = None
        self.undo = ExitStack()  # closed when the recording ends
        self.has_concluded = False
        self.report_at = 1  # the node count at which progress is next reported
        self.on_progress = on_progress
        self.caller_records_processes = False  # those that `multiprocessing` starts
        self.started_unrecorded_process = False
        self._thread = threading.get_ident()
        self._shared: dict[object, Any] = {}

    def shared(self, kind: Callable[[Context], T]) -> T:
        """This recording's one instance of a class that several observers use."""
        if kind not in self._shared:
            self._shared[kind] = kind(self)
        instance: T = self._shared[kind]
        return instance

    def site(self, stack: int | None = None) -> CallSite:
        return CallSite(self.stacks, self.phases, stack)

    def wrap(
        self, target: internals.Target, around: Original, when: Callable[[], bool] | None = None
    ) -> None:
        """While we are watching, or `when` holds, route calls through `around(original, ...)`."""
        shielded = self.shield.wrapper(target[1], around, when or self.is_watching)
        patches.wrap(self.undo, target, shielded)

    def intercepting(self) -> AbstractContextManager[object]:
        return self.interceptor.inside_torch() if self.interceptor else nullcontext()

    def is_watching(self) -> bool:
        if is_compiling() or self.has_concluded or self.is_out_of_sight():
            return False
        # On a GPU, backward and what it calls run on one of the engine's threads.
        if threading.get_ident() == self._thread or internals.current_node() is not None:
            return True
        self.remarks.add(remarks.THREAD)
        return False

    def is_out_of_sight(self) -> bool:
        """Under `torch.func` or `jit.trace`, tensors and their shapes are stand-ins.

        While a CUDA graph is captured, a reading would raise, and our kernels would join the graph.
        """
        if internals.in_functorch():
            self.remarks.add(remarks.TRANSFORM)
            return True
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self.remarks.add(remarks.CUDA_GRAPH, "cuda-graph")
            return True
        return internals.is_tracing()

    def report_progress(self, again_in: int) -> None:
        """Report now, and again once that many more nodes have been made."""
        self.report_at = self.graph.count + min(again_in, MAX_NODES_BETWEEN_REPORTS)
        self.on_progress()

    def report_at_next_node(self) -> None:
        self.report_at = self.graph.count + 1
