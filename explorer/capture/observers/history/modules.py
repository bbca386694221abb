"""Each module's part in training: whether it takes any, and its gradients and updates."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from explorer.capture import events
from explorer.capture.context import Context
from explorer.capture.loss_scales import LossScales
from explorer.capture.observer import Observer
from explorer.capture.observers.shared.leaf_samples import LeafSamples
from explorer.capture.observers.shared.sampling import Sampling, rounded
from explorer.capture.observers.shared.trained_leaves import TrainedLeaves
from explorer.trace import Trace
from explorer.trace.graph import Leaf
from explorer.trace.norms import Norm
from explorer.trace.sections.history import ModuleHistory

MAX_ROWS = 1000
MAX_SURVEYS = 100  # a program that copies its model in each iteration would ask for no end of them


@dataclass(slots=True)
class _Parameter:
    elements: int
    requires_grad: bool
    leaf: Leaf | None  # None if no graph and no optimizer has had it


@dataclass(slots=True)
class _Row:
    name: str
    type: str
    module: int | None
    parameters: list[_Parameter]


class ModuleHistories(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graph = context.graph
        self._sampling = context.shared(Sampling)
        self._scales = context.shared(LossScales)
        self._trained = context.shared(TrainedLeaves)
        self._samples = LeafSamples(context.graph.readings)
        self._rows: dict[int, _Row] = {}  # by module
        self._surveys = 0
        self._is_stale = True
        # Of the pass that is running.
        self._iteration: int | None = None
        self._scale: Tensor | None = None
        context.levels.on_going_light.append(self._samples.awaiting.clear)

    def on_new_optimizer(self, event: events.OptimizerEvent) -> None:
        self._is_stale = True

    def before_backward(self, start: events.BackwardStart) -> None:
        self._iteration = self._sampling.iteration()
        self._scale = None if self._iteration is None else self._scales.factor(start.roots)

    def after_accumulation(self, accumulation: events.Accumulation) -> None:
        leaf, tensor = accumulation.leaf, accumulation.tensor
        if leaf.is_parameter and leaf.arrivals <= 1:
            self._is_stale = True
        if leaf.id in self._samples.awaiting and not leaf.held:  # it may be updated by hand
            self._samples.update(leaf, tensor, unless_copied_in=accumulation.backward.iteration)
        is_lasting = leaf.is_parameter or leaf.held or leaf.name
        if self._iteration is not None and is_lasting and tensor.is_leaf:
            self._samples.gradient(leaf, tensor, self._iteration, self._scale)

    def after_backward(self, end: events.BackwardEnd) -> None:
        """A model may be gone by the time that the program ends, so it is surveyed in training."""
        if self._is_stale and self._surveys < MAX_SURVEYS:
            self._survey()

    def after_step(self, step: events.OptimizerEvent) -> None:
        if not self._samples.awaiting:
            return
        for group in step.optimizer.param_groups:
            for tensor in group["params"]:
                leaf = None if is_lazy(tensor) else self._graph.storages.known_leaf(tensor)
                if leaf is not None and leaf.id in self._samples.awaiting:
                    self._samples.update(leaf, tensor)

    def fill(self, trace: Trace) -> None:
        rows = [*self._rows.values(), *self._loose_tensors()][:MAX_ROWS]
        seen: Counter[str] = Counter()
        histories = []
        for row in rows:
            seen[row.name] += 1
            name = row.name if seen[row.name] == 1 else f"{row.name} ({seen[row.name]})"
            histories.append(self._history(name, row))
        trace.history.modules = histories

    def _survey(self) -> None:
        self._is_stale = False
        self._surveys += 1
        modules = self._graph.modules
        called = [each for each in modules.alive() if modules.facts(each).data.path]
        inner = {id(part) for each in called for part in each.modules() if part is not each}
        for model in called:
            if id(model) not in inner and len(self._rows) < MAX_ROWS:
                self._add_model(model)

    def _add_model(self, model: nn.Module) -> None:
        """One that could be trained but only ever runs without a graph is left out."""
        modules, rows = self._graph.modules, {}
        for path, module in model.named_modules(prefix=modules.facts(model).data.path):
            own = [each for each in module.parameters(recurse=False) if not is_lazy(each)]
            if own:
                data = modules.facts(module).data
                rows[data.id] = _Row(path, data.type, data.id, list(map(self._parameter, own)))
        parameters = [each for row in rows.values() for each in row.parameters]
        is_frozen = not any(each.requires_grad for each in parameters)
        if is_frozen or any(each.leaf for each in parameters):
            self._rows |= rows

    def _parameter(self, tensor: Tensor) -> _Parameter:
        leaf = self._graph.storages.known_leaf(tensor)
        return _Parameter(tensor.numel(), tensor.requires_grad, leaf)

    def _loose_tensors(self) -> list[_Row]:
        """An input that requires grad is none of them, unless there is nothing else."""
        listed = {p.leaf.id for row in self._rows.values() for p in row.parameters if p.leaf}
        leaves = [leaf for leaf in self._trained.leaves.values() if leaf.id not in listed]
        meant = [leaf for leaf in leaves if leaf.is_parameter or leaf.held or leaf.changed]
        if not meant and not self._rows:
            # After `w = w - lr * w.grad`, the first `w` is not the one that went on training.
            enough = min(self._graph.training_passes, 2)
            meant = [leaf for leaf in leaves if leaf.name and leaf.arrivals >= enough]
        rows = []
        for leaf in sorted(meant, key=lambda leaf: leaf.id):
            parameter = _Parameter(math.prod(leaf.tensor.shape), not leaf.frozen, leaf)
            rows.append(_Row(leaf.name or f"unnamed {leaf.tensor}", "", None, [parameter]))
        return rows

    def _history(self, name: str, row: _Row) -> ModuleHistory:
        leaves = [each.leaf for each in row.parameters if each.leaf]
        return ModuleHistory(
            name,
            row.type,
            row.module,
            [leaf.id for leaf in leaves],
            elements=sum(each.elements for each in row.parameters),
            tensors=len(row.parameters),
            trainable=sum(map(_was_trainable, row.parameters)),
            in_optimizer=sum(leaf.held for leaf in leaves),
            got_gradient=sum(leaf.nonzero or leaf.arrivals > 0 for leaf in leaves),
            nonzero_gradient=sum(leaf.nonzero for leaf in leaves),
            changed=sum(leaf.changed for leaf in leaves),
            gradients=_rounded(self._samples.gradients(leaves)),
            updates=_rounded(self._samples.updates(leaves)),
        )


def _was_trainable(parameter: _Parameter) -> bool:
    """At any time: a discriminator may be frozen for half of each iteration."""
    return parameter.requires_grad or bool(parameter.leaf and parameter.leaf.arrivals)


def _rounded(norms: dict[int, Norm]) -> dict[int, Norm]:
    return {iteration: norm and rounded(norm) for iteration, norm in norms.items()}
