"""The autograd graph, the backward passes through it, and the places in the code behind both."""

from __future__ import annotations

from msgspec import Struct

from explorer.trace.norms import Norm


class Frame(Struct, frozen=True, array_like=True):
    """An expression in the user's code. Columns count UTF-8 bytes, and are -1 if unknown."""

    file: str
    function: str
    line: int
    end_line: int
    column: int = -1
    end_column: int = -1


Stack = tuple[Frame, ...]  # the user's frames only, innermost first


class TensorInfo(Struct, frozen=True, array_like=True, cache_hash=True):
    shape: tuple[int, ...]
    dtype: str

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Saved(Struct, array_like=True, gc=False):
    """A tensor that a node keeps for its backward, and its version when it was kept."""

    name: str
    tensor: TensorInfo
    storage: int  # tensors that share memory have the same number; -1 if there is none to see
    version: int
    size: int = 0  # of the whole storage, in bytes
    of_parameter: bool = False  # it is a parameter or a view of one, frozen or not


class Value(Struct, array_like=True):
    """An argument or a result of a custom Function."""

    type: str
    tensor: TensorInfo | None = None
    requires_grad: bool = False


class FunctionCall(Struct, omit_defaults=True):
    """One use of a custom `autograd.Function`."""

    name: str
    file: str  # where the class is defined; empty if that is not the user's code
    inputs: list[Value]
    on_instance: bool = False  # called as `Op(...)(x)` rather than `Op.apply(x)`
    has_constructor: bool = False
    under_autocast: bool = False
    returned: list[Value] | None = None  # what its backward last gave back


class Birth(Struct, frozen=True, array_like=True, gc=False):
    """The call that made a tensor, or gave it its dtype."""

    stack: int
    op: str


class NonFinite(Struct, frozen=True):
    """Where a forward pass first made a NaN or an infinity."""

    stack: int
    op: str
    is_nan: bool
    in_data: bool = False  # an operand had it, from outside torch or from a constant
    lowest: float = 0  # the least finite element of the last tensor operand
    from_infinity: NonFinite | None = None  # the infinity that this NaN was computed from


class CudnnCall(Struct, frozen=True):
    """An RNN call that cuDNN ran, or would run on a GPU."""

    training: bool
    set_at: int | None = None  # the stack of the `eval()` call


class Node(Struct, omit_defaults=True, gc=False):
    """A `grad_fn`, or a placeholder for a call that failed. Ids rise in order of creation."""

    id: int
    name: str
    op: str  # the torch call that made it
    stack: int
    iteration: int
    call: int | None = None
    inputs: tuple[tuple[int, int] | None, ...] = ()  # `next_functions`: (node, which output)
    outputs: tuple[TensorInfo, ...] = ()
    saved: tuple[Saved, ...] = ()
    result: bool = False  # the call returned this node's tensor
    placeholder: bool = False
    caption: str = ""  # of a placeholder that a rule added for a call that raised nothing
    leaf: int | None = None
    origin: int | None = None  # the node whose backward made this one, under `create_graph`
    function: FunctionCall | None = None
    cudnn: CudnnCall | None = None
    constants: tuple[int, ...] = ()  # the cuts that its operands without a gradient came from
    non_finite: NonFinite | None = None  # in its result or its operands
    first_pass: int | None = None  # the first backward pass that ran it
    checkpoint: int | None = None  # the stack of the checkpoint that recomputes it in backward

    @property
    def parents(self) -> list[int]:
        return [edge[0] for edge in self.inputs if edge is not None]


class Module(Struct):
    id: int
    type: str
    path: str = ""
    born: int | None = None  # the stack of the constructor call
    users: bool = False  # its `forward` is the user's code
    built_in_forward: bool = False


class Call(Struct, array_like=True, gc=False):
    """One call of a module."""

    id: int
    module: int
    parent: int | None
    stack: int


class Leaf(Struct):
    """A tensor that collects `.grad`."""

    id: int
    tensor: TensorInfo
    name: str = ""
    module: int | None = None
    born: int | None = None  # the stack that made it
    initialised: int | None = None  # the stack of the last write before its first gradient
    is_parameter: bool = False
    loose: bool = False  # a module keeps it as a plain attribute
    frozen: bool = False  # it does not require grad
    in_eval: bool = False  # its module was in eval mode when first used
    inspected: bool = False  # the program read its `.grad`, or gave it to `autograd.grad`
    held: bool = False  # by an optimizer
    arrivals: int = 0  # of a gradient
    stepped: bool = False  # it was updated while it had a non-zero gradient
    changed: bool = False  # and such an update altered it
    poisoned: bool = False  # an update used a gradient that was not finite
    largest_step: float = 0  # the largest norm among the gradients of its first updates
    reused: int = 0  # updates whose gradient still held an earlier update's
    used: dict[int, int] = {}  # a backward's stack -> how many of its gradients were applied
    discarded: dict[int, int] = {}  # and how many were cleared first
    finite: bool = True
    nonzero: bool = False
    norms: dict[int, float] = {}  # of `.grad`, by iteration; thinned out in long runs
    storage: int = -1  # numbered as in `Saved`
    sparse: bool = False  # its latest `.grad` was


class NodeRun(Struct, array_like=True, gc=False):
    """The engine ran one node. `sent` is None if the node did not finish."""

    node: int
    received: tuple[Norm, ...]
    sent: tuple[Norm, ...] | None = None


class Backward(Struct):
    """One call of `backward` or `autograd.grad`."""

    index: int
    iteration: int
    stack: int
    roots: list[int]
    accumulates: bool  # False for `autograd.grad`
    retain_graph: bool
    create_graph: bool
    before_node: int  # the id that the next node got
    node_runs: list[NodeRun] = []
    returned: list[Norm] = []  # by `autograd.grad`
    # For some of the nodes that received a complex gradient: up to 64 of its elements, (re, im).
    complex_samples: dict[int, list[tuple[float, float]]] = {}


class Iteration(Struct):
    index: int
    nodes: list[int]  # made in it
    passes: list[Backward]


class Progress(Struct, frozen=True, order=True, array_like=True):
    """How far a run got; a later point compares greater."""

    passes: int = 0
    nodes: int = 0
    steps: int = 0
