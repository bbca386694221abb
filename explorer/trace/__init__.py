"""What one run did, as plain data.

Capture writes a `Trace`; rules and views read it. Nothing here holds a tensor.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from explorer.garbage import collector_paused
from explorer.trace.endings import Error, Gap, Status
from explorer.trace.graph import (
    Backward,
    Call,
    Frame,
    Iteration,
    Leaf,
    Module,
    Node,
    Progress,
    Stack,
)
from explorer.trace.sections.broadcasts import Broadcast
from explorer.trace.sections.checkpoints import Checkpoint
from explorer.trace.sections.distributed import Distributed
from explorer.trace.sections.dropout import IdleDropout
from explorer.trace.sections.failures import Failure
from explorer.trace.sections.functions import FunctionProbe, FunctionUse
from explorer.trace.sections.history import History
from explorer.trace.sections.hooks import GradientHook
from explorer.trace.sections.influence import Influence
from explorer.trace.sections.input_scales import InputScales
from explorer.trace.sections.light import Light
from explorer.trace.sections.lineage import Lineage
from explorer.trace.sections.loss_calls import CtcCall, LossCall
from explorer.trace.sections.missing_attribute import MissingAttribute
from explorer.trace.sections.modes import Modes
from explorer.trace.sections.non_finite import NonFiniteCalls
from explorer.trace.sections.optimizer_state import LoadedState, MissingState
from explorer.trace.sections.parameters import DerivedWeight, Tie
from explorer.trace.sections.precision import Precision
from explorer.trace.sections.ranks import Rank
from explorer.trace.sections.recurrence import RecurrenceProbe
from explorer.trace.sections.retained_graphs import RetainedGraph
from explorer.trace.sections.sequences import Sequences
from explorer.trace.sections.softmax import SoftmaxOfOne
from explorer.trace.sections.training import Training
from explorer.trace.sections.transforms import TransformError
from explorer.trace.sections.updates import Updates
from explorer.trace.sections.values import Values

Device = Literal["cpu", "cuda", "cuda-simulated"]


class Trace(Struct):
    # How the run went.
    status: Status = "finished"
    device: Device = "cpu"
    used_cuda: bool = False
    error: Error | None = None
    traceback: str = ""
    output: str = ""
    progress: Progress = Progress()
    remarks: list[str] = []  # what the user should know about this recording
    gaps: set[Gap] = set()
    failed_rules: set[str] = set()  # they crashed on this run or on one of its reruns

    # The code and the graph.
    sources: dict[str, str] = {}
    stacks: list[Stack] = []
    nodes: dict[int, Node] = {}
    calls: dict[int, Call] = {}
    modules: dict[int, Module] = {}
    leaves: dict[int, Leaf] = {}
    iterations: list[Iteration] = []  # the first, the last and the failing ones
    iteration_count: int = 0
    outputs: list[int] = []  # the results of the last call that made a node

    # One section for each observer and probe.
    failures: list[Failure] = []
    lineage: Lineage = field(default_factory=Lineage)
    training: Training = field(default_factory=Training)
    history: History = field(default_factory=History)
    loss_calls: list[LossCall] = []
    ctc_calls: list[CtcCall] = []
    non_finite: NonFiniteCalls = field(default_factory=NonFiniteCalls)
    gradient_hooks: list[GradientHook] = []
    input_scales: list[InputScales] = []
    broadcasts: list[Broadcast] = []
    updates: Updates = field(default_factory=Updates)
    retained_graphs: list[RetainedGraph] = []
    idle_dropouts: dict[int, IdleDropout] = {}  # by the node whose result it was given
    modes: Modes = field(default_factory=Modes)
    sequences: Sequences = field(default_factory=Sequences)
    ties: list[Tie] = []
    derived_weights: list[DerivedWeight] = []
    transform_error: TransformError | None = None
    missing_attribute: MissingAttribute | None = None
    loaded_state: LoadedState | None = None
    missing_state: MissingState | None = None
    precision: Precision = field(default_factory=Precision)
    checkpoints: list[Checkpoint] = []
    function_uses: list[FunctionUse] = []
    function_probes: list[FunctionProbe] = []
    recurrence_probes: list[RecurrenceProbe] = []
    influence: Influence = field(default_factory=Influence)
    softmaxes_of_one: list[SoftmaxOfOne] = []
    light: Light = field(default_factory=Light)
    values: Values = field(default_factory=Values)
    warnings: list[Error] = []  # torch's own
    started_process: bool = False  # one that may have trained, and that was not recorded
    distributed: Distributed = field(default_factory=Distributed)

    # Of a run in which other processes than the script's own were recorded.
    ranks: list[Rank] = []
    peers: list[Trace] = []  # the traces of the other ranks. A report keeps none

    @classmethod
    def from_json(cls, data: bytes) -> Trace:
        with collector_paused():
            return msgspec.json.decode(data, type=cls)

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)

    def without_values(self) -> Trace:
        """A copy that holds no element of any tensor. Norms stay, since the rules need them."""
        iterations = [
            replace(each, passes=[replace(one, complex_samples={}) for one in each.passes])
            for each in self.iterations
        ]
        values, sequences = Values(left_out=True), self.sequences.without_values()
        blank = replace(self, non_finite=self.non_finite.without_values(), peers=[])
        blank.failures = [failure.without_values() for failure in self.failures]
        blank.checkpoints = [each.without_values() for each in self.checkpoints]
        return replace(blank, iterations=iterations, values=values, sequences=sequences)

    @property
    def passes(self) -> list[Backward]:
        return [backward for iteration in self.iterations for backward in iteration.passes]

    @property
    def is_partial(self) -> bool:
        return bool(self.gaps) or self.started_process

    def backward(self, index: int | None) -> Backward | None:
        return next((backward for backward in self.passes if backward.index == index), None)

    def site(self, stack: int | None) -> Frame | None:
        """The innermost of the user's frames in a stack."""
        return self.stacks[stack][0] if stack is not None and self.stacks[stack] else None

    def module_of(self, call: int | None) -> Module | None:
        return None if call is None else self.modules[self.calls[call].module]

    def behind(self, roots: Iterable[int]) -> set[int]:
        """The roots and every node that their gradient can reach."""
        seen, nodes = set(roots), self.nodes
        pending = list(seen)
        while pending:
            for edge in nodes[pending.pop()].inputs:
                if edge is not None and edge[0] not in seen:
                    seen.add(edge[0])
                    pending.append(edge[0])
        return seen

    def reaches(self, source: int, target: int) -> bool:
        """Whether `target` is behind `source`. Nodes older than the target cannot lead to it."""
        seen, pending = {source}, [source]
        while pending and target not in seen:
            for edge in self.nodes[pending.pop()].inputs:
                if edge is not None and edge[0] >= target and edge[0] not in seen:
                    seen.add(edge[0])
                    pending.append(edge[0])
        return target in seen

    def leaves_behind(self, roots: Iterable[int]) -> set[int]:
        found = (self.nodes[number].leaf for number in self.behind(roots))
        return {leaf for leaf in found if leaf is not None}

    def last_graph(self) -> set[int]:
        """The nodes behind the last backward pass, or behind the last output if there was none."""
        passes = self.passes
        return self.behind(passes[-1].roots if passes else self.outputs)
