"""Collects the evidence for an exception while the graph and the variables still exist."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from explorer.capture import events, internals
from explorer.capture.context import Context
from explorer.capture.cuda.placement import on_gpu
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.internals import GradFn
from explorer.capture.observer import Observer
from explorer.capture.observers.shared.failure_log import FailureLog, stale
from explorer.capture.observers.shared.step_history import add_history, batch_first_of
from explorer.capture.observers.shared.step_log import LiveStep, StepLog, range_of
from explorer.capture.tensors import storage_of, tensors_in
from explorer.trace import Trace
from explorer.trace.graph import Leaf
from explorer.trace.sections.failures import Failure, Operand, RnnShape

MAX_OPERANDS = 24
MAX_ALIKE = 8  # tensors of one list. Of a longer one, those that differ are kept
# Only for these are operands measured. A checkpoint ends each recomputation with an exception.
_MISTAKES = (RuntimeError, ValueError, IndexError, TypeError, AssertionError)


class Failures(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._log = context.shared(FailureLog)
        self._operand_leaves: deque[Leaf] = deque(maxlen=256)
        self._operand_nodes: deque[LiveNode] = deque(maxlen=256)
        self._steps = context.shared(StepLog)
        # Programs catch errors all the time, so steps are copied only for one that is kept.
        self._operand_steps: deque[tuple[Operand, LiveStep]] = deque(maxlen=256)

    def on_failed_op(self, op: events.FailedOp) -> None:
        self._call_failed(op.error, op.name, op.arguments, list(op.kwargs))

    def on_failed_module_call(self, call: events.FailedModuleCall) -> None:
        """One of torch's modules may fail in its own checks, before any torch call."""
        module, facts = call.module, self._graph.modules.facts(call.module).data
        if facts.users:
            return
        failure = self._call_failed(call.error, call.name, call.arguments)
        if failure.module is not None or failure.backward is not None or failure.raised_in:
            return
        failure.module, failure.batch_first = facts, batch_first_of(module)
        if isinstance(module, nn.RNNBase | nn.RNNCellBase):
            weights = list(itertools.islice(module.parameters(), 1))
            failure.operands = [
                self._operand(v, call.error) for v in _spread([*call.arguments, *weights])
            ]
        if isinstance(module, nn.RNNBase):
            directions = 1 + module.bidirectional
            failure.rnn = RnnShape(module.mode, module.batch_first, directions, module.num_layers)

    def on_failed_function(self, call: events.FailedFunction) -> None:
        self._log.add(call.error, call.node)

    def on_failed_backward(self, failed: events.FailedBackward) -> None:
        if self._log.find(failed.error):
            return
        if failed.node is None:
            failure = self._log.add(failed.error, self._graph.placeholder("backward", failed.roots))
        else:
            failure = self._log.add(failed.error, failed.node)
            self._add_saved_tensors(failure, failed.node, failed.grad_fn, failed.error)
            self._log.add_holders(failure)
        failure.backward = failed.backward.index
        self._add_history(failure, failed.error)

    def on_uncaught_error(self, event: events.UncaughtError) -> None:
        self._log.ended_with(event.error)
        if failure := self._log.find(event.error):
            self._add_history(failure, event.error)

    def referenced(self) -> list[LiveNode | Leaf]:
        return [*self._log.nodes, *self._operand_nodes, *self._operand_leaves]

    def fill(self, trace: Trace) -> None:
        trace.failures = list(self._log.failures)

    def _add_history(self, failure: Failure, error: BaseException) -> None:
        own = set(map(id, failure.operands))
        used = [each for each in self._operand_steps if id(each[0]) in own]
        if used and self._log.holds(failure):
            add_history(self.context, failure, error, used)

    def _call_failed(
        self, error: Exception, name: str, arguments: list[Any], keywords: Sequence[str] = ()
    ) -> Failure:
        """The last of the `arguments` were passed under the `keywords`."""
        failure = self._log.find(error)
        if failure is None:
            node = self._graph.placeholder(name, self._graph.of(tensors_in(arguments)))
            failure = self._log.add_tentative(error, node)
            if name == "__deepcopy__":
                self._log.add_holders(failure)
        if not failure.operands:
            names = [""] * (len(arguments) - len(keywords)) + list(keywords)
            given = zip(names, arguments, strict=True)
            spread = ((keyword, each) for keyword, value in given for each in _spread([value]))
            for keyword, value in itertools.islice(spread, MAX_OPERANDS):
                failure.operands.append(self._operand(value, error))
                failure.operands[-1].keyword = keyword
        return failure

    def _add_saved_tensors(
        self, failure: Failure, node: LiveNode, grad_fn: GradFn, error: Exception
    ) -> None:
        """Note what the node saved, which of that has been written to, and by what."""
        now = dict(internals.saved_tensors(grad_fn))
        kept = []
        for saved in node.data.saved:
            if saved.name in now:
                tensor = now[saved.name]
                kept.append((saved, self._graph.storages.facts(tensor), internals.version(tensor)))
        for saved, storage in node.operands:
            if storage.writes:
                kept.append((saved, storage, storage.writes[-1].versions[1]))
        for saved, storage, version in kept:
            if version != saved.version:
                failure.stale.append(stale(saved, storage, version))
        failure.operands = [self._operand(tensor, error) for tensor in now.values()]

    def _operand(self, value: Any, error: Exception) -> Operand:
        if not isinstance(value, Tensor) or storage_of(value) is None:
            return Operand(type(value).__name__, integers=_integers(value))
        storage = self._graph.storages.facts(value)
        operand = Operand(
            "Tensor",
            internals.info(value),
            value.requires_grad,
            born=storage.born,
            dtype_born=storage.dtype_born,
            whole=_has_only_whole_numbers(value),
            inference=value.is_inference(),
            device="cuda:0" if on_gpu(value) and not value.is_cuda else str(value.device),
            range=range_of(value) if isinstance(error, _MISTAKES) else None,
            is_contiguous=value.is_nested or value.is_contiguous(),
            non_finite=storage.non_finite,
            attribute=self._attribute(value),
        )
        self._operand_steps.append((operand, self._steps.of(value, self.context.stacks.current())))
        if nodes := self._graph.of([value]):
            operand.node = nodes[0].data.id
            self._operand_nodes.append(nodes[0])
        else:
            operand.cuts = storage.cuts
        if leaf := next(iter(storage.leaves.values()), None):
            operand.leaf = leaf.id
            self._operand_leaves.append(leaf)
        return operand

    def _attribute(self, tensor: Tensor) -> str:
        call = self._graph.modules.current
        layer = call.module.alive() if call and not call.module.data.users else None
        if call is None or layer is None:
            return ""
        held = itertools.chain(layer.named_parameters(), layer.named_buffers())
        return next((f"{call.module.data.path}.{name}" for name, x in held if x is tensor), "")


def _integers(value: Any) -> tuple[int, ...]:
    """Not those of a list, which may be data."""
    items = value if isinstance(value, tuple) else (value,)
    are_sizes = len(items) <= MAX_ALIKE and all(type(x) is int and abs(x) < 2**63 for x in items)
    return tuple(items) if are_sizes else ()


def _has_only_whole_numbers(tensor: Tensor) -> bool:
    measurable = tensor.is_floating_point() and tensor.numel() < 10**6 and tensor.is_cpu
    return measurable and not tensor.is_nested and bool((tensor.detach().frac() == 0).all())


def _spread(values: Iterable[Any]) -> Iterator[Any]:
    """Each value, and after a tuple or list the tensors in it."""
    for value in values:
        yield value
        if isinstance(value, tuple | list):
            tensors = tensors_in(value)
            if len(tensors) > MAX_ALIKE:
                tensors = list({internals.info(each): each for each in tensors}.values())
            yield from tensors
