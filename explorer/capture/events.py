"""What the program did, as observers hear of it.

An event holds the program's own tensors, modules and exceptions. An observer may read them while
it handles the event, and must keep neither them nor the event.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from torch import Tensor, nn
from torch.optim import Optimizer

from explorer.capture.call_sites import CallSite
from explorer.capture.graph.nodes import Gradients, LiveNode
from explorer.capture.graph.repeats import TorchCall
from explorer.capture.internals import GradFn
from explorer.capture.tensors import StorageFacts
from explorer.trace.graph import Backward, Leaf


class Event(Struct):
    name: str  # of the op, the module's class or the Function, or a word such as "backward"
    site: CallSite


class OpStart(Event):
    """A torch call that is about to run."""

    args: tuple[Any, ...]
    inputs: list[Tensor]


class Op(Event):
    """A torch call that has returned. Reading or setting `x.grad` is an op named "grad"."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Tensor]
    outputs: list[Tensor]  # what it returned, and what it wrote to
    nodes: list[LiveNode]  # that it made

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


class FailedOp(Event):
    error: Exception
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def arguments(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]


class DataFlow(Event):
    """An op, a custom Function or `from_numpy` has computed tensors from others."""

    stack: int  # that of its site, which is always known
    operands: list[Tensor]
    operand_storages: list[StorageFacts]
    sources: list[Tensor]  # the operands whose values were used, unlike that of `zeros_like`
    source_storages: list[StorageFacts]
    results: list[tuple[Tensor, StorageFacts, bool]]  # True if it is in no source's storage
    nodes: list[LiveNode]
    call: TorchCall | None = None  # if it is an op that has a node, and wrote to no tensor


class InPlaceWrite(Event):
    storage: StorageFacts


class DataAssignment(Event):
    """`tensor.data = data` is about to run."""

    tensor: Tensor
    data: Tensor


class Construction(Event):
    """`Parameter(x)` or `Variable(x)`."""

    args: tuple[Any, ...]
    result: Tensor | None = None  # None until it has returned, and for a lazy parameter


class ModuleCall(Event):
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class FailedModuleCall(Event):
    module: nn.Module
    arguments: list[Any]
    error: Exception


class FunctionApply(Event):
    """`apply` of a custom `autograd.Function`."""

    cls: type
    arguments: list[Any]
    has_keywords: bool
    node: LiveNode | None = None  # once it has returned, if it got one
    outputs: Sequence[Tensor] = ()  # once it has returned


class FailedFunction(Event):
    error: Exception
    node: LiveNode  # a placeholder


class FunctionBackward(Event):
    node: LiveNode


class BackwardStart(Event):
    """A call of `backward` or `autograd.grad`. A pass inside another is part of that one."""

    backward: Backward
    roots: list[LiveNode]
    outputs: Sequence[Any]  # the tensors or gradient edges that it starts from

    @property
    def trains(self) -> bool:
        return self.backward.accumulates and not self.backward.create_graph


class BackwardEnd(Event):
    backward: Backward
    returned: Gradients  # by `autograd.grad`


class LightPass(Struct):
    """A pass that was only watched."""

    index: int
    iteration: int
    stack: int
    accumulates: bool
    create_graph: bool
    is_scaled: bool = False  # by a `GradScaler`
    loss: float | None = None  # before that
    norms: Sequence[float | None] = ()  # of the optimizers' gradients or those returned, if read
    leaves: Sequence[Leaf | None] = ()  # of those, if one has had no gradient in a full iteration


class LightPasses(Event):
    """They come in batches, but always before the next pass that is recorded in full."""

    passes: list[LightPass]


class FailedBackward(Event):
    backward: Backward
    roots: list[LiveNode]
    error: Exception
    node: LiveNode | None  # that had begun and not finished; an error in a tensor's hook has none
    grad_fn: GradFn | None
    received: Gradients  # by that node


class NodeStart(Event):
    """The engine is about to run a node."""

    backward: Backward
    node: LiveNode
    received: Gradients


class NodeEnd(Event):
    """The engine has run a node, and has not yet freed what it saved."""

    backward: Backward
    node: LiveNode
    grad_fn: GradFn
    received: Gradients
    sent: Gradients
    made_non_finite: bool = False  # known only on the CPU


class Accumulation(Event):
    """The engine adds a gradient to a leaf's `.grad`."""

    backward: Backward
    node: LiveNode
    leaf: Leaf
    tensor: Tensor
    gradient: Tensor | None


class OptimizerEvent(Event):
    optimizer: Optimizer


class ZeroGrad(Event):
    owner: Optimizer | nn.Module


class UncaughtError(Event):
    error: BaseException


class ProgramEnd(Event):
    variables: dict[str, Any]
