"""Plugs the CUDA simulation into a recording, and keeps the errors that a GPU would raise."""

from __future__ import annotations

import ast
import builtins
import linecache
from types import FrameType

from explorer.capture import events, internals, remarks
from explorer.capture.context import Context
from explorer.capture.cuda import cudnn
from explorer.capture.cuda.errors import ClashEvidence
from explorer.capture.cuda.operations import Clash
from explorer.capture.cuda.simulation import Simulation, is_gap
from explorer.capture.observer import Observer
from explorer.capture.observers.shared.failure_log import FailureLog, stale
from explorer.capture.stacks import user_frames
from explorer.capture.tensors import tensors_in
from explorer.trace import Trace
from explorer.trace.endings import Error
from explorer.trace.sections.failures import Failure

_UNSEEN_WORK = {remarks.THREAD, remarks.TRANSFORM, remarks.TORCHSCRIPT}


class SimulatedCuda(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._log = context.shared(FailureLog)
        self._evidence = ClashEvidence(context)
        self._simulation = Simulation(context.simulate == "always", self._on_clash)
        self._has_predicted_clash = False
        self._checks_nodes = False

    def install(self) -> None:
        if self.context.simulate != "never":
            self._simulation.install(self.context.undo)
            self.context.interceptor = self._simulation
            self.context.levels.aside.objections.append(self._needs_every_call)

    def on_fast_path(self, call: events.ModuleCall) -> None:
        if self._simulation.active:
            self._simulation.follow(tensors_in([*call.args, *call.kwargs.values()]), call.result)

    def before_backward(self, start: events.BackwardStart) -> None:
        if self._simulation.active:
            self._checks_nodes = self._graph.watches_every_node = True

    def before_node(self, start: events.NodeStart) -> None:
        if not self._checks_nodes:
            return
        error = cudnn.backward_error(start.node)
        if error is None:
            return
        self._checks_nodes = False  # one prediction for each pass
        failure = self._log.add(error, start.node, predicted=True)
        failure.backward = start.backward.index
        if cudnn.overwritten_in(error) and self._log.holds(failure):
            self._add_writes(failure, error)
            self._log.make_replaceable(failure, start.node)

    def fill(self, trace: Trace) -> None:
        if self._simulation.active:
            trace.device, trace.used_cuda = "cuda-simulated", self._simulation.used
        predicted = next(filter(self._is_prediction, self._log.failures), None)
        if predicted is not None:  # on a GPU the run would have ended there
            site = trace.site(predicted.stack)
            where = (site.file, site.line) if site else ()
            trace.error = Error(predicted.type, f"{predicted.message} (predicted for CUDA)", *where)
        elif trace.error and self.context.simulate != "never" and is_gap(trace.error.message):
            trace.remarks.append(remarks.SIMULATION_GAP)

    def _needs_every_call(self) -> bool:
        """A script that speaks of CUDA and never asks whether there is a GPU may yet use one."""
        if self._simulation.active or self._simulation.was_asked:
            return self._simulation.active
        return any("cuda" in text for text in self.context.stacks.sources.values())

    def _is_prediction(self, failure: Failure) -> bool:
        is_simulated_error = self._simulation.active and failure.clash is not None and failure.fatal
        return failure.predicted or is_simulated_error

    def _add_writes(self, failure: Failure, error: Exception) -> None:
        storages = self._graph.storages
        for name, tensor, version_then in cudnn.overwritten_in(error):
            saved = storages.saved(name, tensor)
            version_now, saved.version = saved.version, version_then
            failure.stale.append(stale(saved, storages.facts(tensor), version_now))
        self._log.add_holders(failure)

    def _on_clash(self, name: str, clash: Clash) -> None:
        """Note the first error and carry on, unless the program is ready to catch it."""
        context = self.context
        if context.has_concluded:
            return
        missed_work = not _UNSEEN_WORK.isdisjoint(context.remarks.sentences)
        if missed_work or self._simulation.loses_track or context.stacks.saw_compiled_code:
            context.remarks.add(remarks.SIMULATION_LOST)
            return
        if context.is_out_of_sight() or self._has_predicted_clash:
            return
        if any(_catches(frame, clash.error) for frame in user_frames()):
            raise clash.error
        self._has_predicted_clash = True
        with internals.unobserved(), context.shield.harmless(name):
            node = self._graph.placeholder(name, self._graph.of(clash.operands))
            failure = self._log.add(clash.error, node, predicted=True)
            failure.clash = self._evidence.describe(name, clash)


def _catches(frame: FrameType, error: Exception) -> bool:
    """Whether a frame is inside a `try` with a handler for this error."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return False
    for node in ast.walk(tree):
        if not isinstance(node, ast.Try) or node.lineno < frame.f_code.co_firstlineno:
            continue
        if node.body[0].lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0):
            for handler in node.handlers:
                names = ast.walk(handler.type or ast.Name("Exception"))
                kinds = (getattr(builtins, getattr(name, "id", ""), None) for name in names)
                if any(isinstance(kind, type) and isinstance(error, kind) for kind in kinds):
                    return True
    return False
