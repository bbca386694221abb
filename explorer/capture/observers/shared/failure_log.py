"""The errors of a run, each with the evidence that was there when it was raised."""

from __future__ import annotations

import traceback
from types import CodeType

from explorer.capture.context import Context
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.stacks import message_of, user_frames
from explorer.capture.tensors import StorageFacts
from explorer.capture.variables import named_tensors, variables
from explorer.trace.graph import Saved
from explorer.trace.sections.failures import Failure, Holder, Stale

MAX_FAILURES = 8
MAX_HOLDERS = 200


class _Identity:
    """Knows an exception again. To hold it would hold its frames, and it has no weak references.

    Its id may go to the next one, but that of its tuple of arguments cannot while we hold it.
    One with no arguments, or with some that may hold tensors, is known by where it was raised.
    """

    def __init__(self, error: BaseException) -> None:
        self._id, self._type = id(error), type(error)
        is_text = bool(error.args) and all(type(each) is str for each in error.args)
        self._args = error.args if is_text else None
        self._place = None if is_text else _raised_at(error)

    def is_of(self, error: BaseException) -> bool:
        if self._id != id(error) or self._type is not type(error):
            return False
        if self._args is not None:
            return self._args is error.args
        return self._place in (None, _raised_at(error))


def _raised_at(error: BaseException) -> tuple[CodeType, int] | None:
    places = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return places[-1] if places else None


class FailureLog:
    """Torch's errors and those predicted for a GPU go in one list, in order."""

    def __init__(self, context: Context) -> None:
        self.failures: list[Failure] = []
        self.nodes: list[LiveNode] = []  # that they refer to
        self._graph, self._levels = context.graph, context.levels
        self._levels.stay_full_while(lambda: bool(self.failures))
        # Programs catch errors from forward calls all the time, so only the latest is held.
        self._tentative: tuple[Failure, LiveNode] | None = None
        self._latest: tuple[_Identity, Failure] | None = None
        self._replaceable: tuple[Failure, LiveNode] | None = None

    def find(self, error: BaseException) -> Failure | None:
        """An exception passes several of our wrappers, and the innermost has described it."""
        if self._latest is None:
            return None
        identity, failure = self._latest
        if identity.is_of(error) and failure.message == message_of(error):
            return failure
        return None

    def add(self, error: Exception, node: LiveNode, predicted: bool = False) -> Failure:
        """Keep a failure, unless the same place has already failed in the same way."""
        failure = self._describe(error, node)
        failure.predicted = predicted
        if not predicted:
            self._drop_replaceable(node)
        known = {(each.stack, each.message) for each in self.failures}
        if (failure.stack, failure.message) not in known and len(self.failures) < MAX_FAILURES:
            self._keep(failure, node)
        return failure

    def add_tentative(self, error: Exception, node: LiveNode) -> Failure:
        """This one is kept only if it ends the program."""
        failure = self._describe(error, node)
        self._tentative = failure, node
        return failure

    def holds(self, failure: Failure) -> bool:
        return any(each is failure for each in self.failures)

    def make_replaceable(self, prediction: Failure, node: LiveNode) -> None:
        """If the same call then really fails in this pass, torch's own error replaces ours."""
        self._replaceable = prediction, node

    def ended_with(self, error: BaseException) -> None:
        failure = self.find(error)
        if failure is not None:
            failure.fatal = True
            if self._tentative and self._tentative[0] is failure:
                self._keep(*self._tentative)

    def add_holders(self, failure: Failure) -> None:
        """Note which of the user's variables lead into the graph."""
        for depth, frame in enumerate(user_frames()):
            scope = self._graph.modules.with_framework_model(variables(frame))
            for name, containers, _, tensor in named_tensors(scope):
                for node in self._graph.of([tensor]):
                    if len(failure.holders) < MAX_HOLDERS:
                        failure.holders.append(Holder(depth, name, containers, node.data.id))
                        self.nodes.append(node)

    def _drop_replaceable(self, failed: LiveNode) -> None:
        if self._replaceable is None:
            return
        (prediction, node), self._replaceable = self._replaceable, None
        same_call = node.call is failed.call and node.data.stack == failed.data.stack
        if same_call and prediction.progress.passes == self._graph.passes:
            self.failures = [each for each in self.failures if each is not prediction]

    def _keep(self, failure: Failure, node: LiveNode) -> None:
        self.failures.append(failure)
        self.nodes.append(node)
        self._graph.timeline.pin()
        self._levels.notice_unless_recorded("error", failure.stack)
        if node.data.placeholder:
            self._graph.timeline.current.nodes.append(node)

    def _describe(self, error: Exception, node: LiveNode) -> Failure:
        graph = self._graph
        failure = Failure(
            type(error).__name__,
            message_of(error),
            graph.stacks.current(),
            graph.timeline.current.index,
            graph.progress,
            node.data.id,
            raised_in=graph.stacks.of_traceback(error.__traceback__),
        )
        self._latest = _Identity(error), failure
        return failure


def stale(saved: Saved, storage: StorageFacts, version: int) -> Stale:
    """A saved tensor whose storage has been written to, and is now at `version`."""
    leaf = next((leaf.id for leaf in storage.leaves.values()), None)
    return Stale(saved, version, list(storage.writes), leaf)
