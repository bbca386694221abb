"""The base of every observer: the events that it can take, and how it fills in the trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from explorer.capture import events
from explorer.capture.graph.nodes import LiveNode
from explorer.trace import Trace
from explorer.trace.graph import Leaf

if TYPE_CHECKING:
    from explorer.capture.context import Context

_Method = TypeVar("_Method", bound=Callable[..., None])


def for_ops(*names: str) -> Callable[[_Method], _Method]:
    """Decorates `before_op` or `on_op`, which is then called only for ops with these names."""

    def limit(method: _Method) -> _Method:
        vars(method)["op_names"] = frozenset(names)
        return method

    return limit


class Observer:
    """Collects one kind of fact. Only the methods that it overrides are called."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def install(self) -> None:
        """Wrap, with `context.wrap`, any part of torch that concerns this observer alone."""

    def referenced(self) -> Iterable[LiveNode | Leaf]:
        """What its section refers to. The trace holds these even if their iteration is dropped."""
        return ()

    def fill(self, trace: Trace) -> None:
        """Write its section. This is also called in mid-run, so it must change nothing else."""

    # Torch calls.

    def before_op(self, op: events.OpStart) -> None: ...

    def on_op(self, op: events.Op) -> None: ...

    def on_failed_op(self, op: events.FailedOp) -> None: ...

    def on_data_flow(self, flow: events.DataFlow) -> None: ...

    def on_write(self, write: events.InPlaceWrite) -> None: ...

    def before_data_assignment(self, assignment: events.DataAssignment) -> None: ...

    def before_construction(self, construction: events.Construction) -> None: ...

    def after_construction(self, construction: events.Construction) -> None:
        """Called even if it raised."""

    # Modules.

    def on_module_call(self, call: events.ModuleCall) -> None:
        """It has returned, and is still `graph.modules.current`."""

    def on_fast_path(self, call: events.ModuleCall) -> None:
        """A Transformer module in eval mode has returned, and none of its ops were seen."""

    def on_failed_module_call(self, call: events.FailedModuleCall) -> None: ...

    # Custom Functions.

    def before_function(self, call: events.FunctionApply) -> None: ...

    def after_function(self, call: events.FunctionApply) -> None:
        """Called even if it raised."""

    def on_failed_function(self, call: events.FailedFunction) -> None: ...

    def before_function_backward(self, call: events.FunctionBackward) -> None: ...

    # Backward passes.

    def before_backward(self, start: events.BackwardStart) -> None: ...

    def after_backward(self, end: events.BackwardEnd) -> None: ...

    def on_failed_backward(self, failed: events.FailedBackward) -> None: ...

    def before_node(self, start: events.NodeStart) -> None:
        """Called only for nodes with `is_watched`, unless the graph watches or follows all."""

    def after_node(self, end: events.NodeEnd) -> None:
        """Called while `graph.follows_every_node`, and where a CPU gradient stops being finite."""

    def before_accumulation(self, accumulation: events.Accumulation) -> None: ...

    def after_accumulation(self, accumulation: events.Accumulation) -> None: ...

    # Optimizers.

    def on_new_optimizer(self, event: events.OptimizerEvent) -> None: ...

    def before_step(self, step: events.OptimizerEvent) -> None: ...

    def after_step(self, step: events.OptimizerEvent) -> None:
        """Not called if it raised, or if a fused optimizer skipped it after an overflow."""

    def on_zero_grad(self, call: events.ZeroGrad) -> None: ...

    # In place of the events above, in an iteration that is watched lightly.

    def on_light_passes(self, batch: events.LightPasses) -> None: ...

    def after_light_step(self, step: events.OptimizerEvent) -> None: ...

    # The end of the program.

    def on_uncaught_error(self, event: events.UncaughtError) -> None: ...

    def on_program_end(self, end: events.ProgramEnd) -> None: ...
