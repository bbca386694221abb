"""Finds the prediction and the target among the arguments of a torch call."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from explorer.capture import events, internals
from explorer.capture.context import Context
from explorer.capture.graph.nodes import LiveNode
from explorer.capture.observers.shared.cut_log import CutLog
from explorer.capture.tensors import has_real_values
from explorer.trace.sections.loss_calls import Task

BUILT_IN: dict[str, Task] = {
    "cross_entropy": "classes",
    "nll_loss": "classes",
    "kl_div": "classes",
    "multi_margin_loss": "classes",
    "binary_cross_entropy": "binary",
    "binary_cross_entropy_with_logits": "binary",
    "multilabel_soft_margin_loss": "binary",
    "soft_margin_loss": "binary",
    "mse_loss": "numbers",
    "l1_loss": "numbers",
    "smooth_l1_loss": "numbers",
    "huber_loss": "numbers",
}
DIFFERENCES = ("sub", "subtract")
EQUALITIES = ("eq", "__eq__")
PICKS = ("mul", "gather", "__getitem__")  # of the log-probability that a target names

_LOGARITHMS = frozenset({"log", "log_softmax", "log_sigmoid", "logsigmoid"})
_KEEP_MEANING = frozenset(
    {"add", "clamp", "clamp_min", "clip", "view", "reshape", "squeeze", "flatten", "log"}
)
_TASK_OF_ACTIVATION: dict[str, Task] = {
    "softmax": "classes",
    "log_softmax": "classes",
    "sigmoid": "binary",
    "log_sigmoid": "binary",
    "logsigmoid": "binary",
}
_HALF_AS_LOGARITHM = -0.6931


class Pair(NamedTuple):
    task: Task
    prediction: Tensor
    target: Tensor
    swapped: bool = False
    class_axis: int = -1
    threshold: float = 0  # above which a binary prediction says yes
    ignore_index: int | None = None
    may_be_no_loss: bool = False  # only the use of its result can tell


class Roles(NamedTuple):
    """A `Pair` without its tensors, to find it again in a call of which we know nothing else."""

    task: Task
    prediction: int  # these two are positions among the inputs
    target: int
    target_dtype: torch.dtype
    details: tuple[Any, ...]

    @classmethod
    def of(cls, op: events.Op, pair: Pair) -> Roles:
        positions = {id(tensor): index for index, tensor in enumerate(op.inputs)}
        prediction = positions[id(pair.prediction)]
        target = positions.get(id(pair.target), 1 - prediction)  # a product's may have been cast
        return cls(pair.task, prediction, target, pair.target.dtype, pair[3:])

    def pair_in(self, op: events.Op) -> Pair | None:
        prediction, target = op.inputs[self.prediction], op.inputs[self.target]
        if not (has_real_values(prediction) and has_real_values(target)):
            return None
        if target.dtype is not self.target_dtype:
            target = target.to(self.target_dtype)
        return Pair(self.task, prediction, target, *self.details)


class Pairs:
    def __init__(self, context: Context) -> None:
        self._graph = context.graph
        self._facts = context.graph.storages.facts
        self._cuts = context.shared(CutLog).cuts

    def of(self, op: events.Op) -> Pair | None:
        if len(op.inputs) < 2:
            return None
        if op.name in BUILT_IN:
            pair = self._built_in(op)
        elif op.name in PICKS:
            pair = self._picked(op)
        elif op.name in DIFFERENCES or op.name in EQUALITIES:
            pair = self._compared(op)
        else:
            return None
        if pair is None or not (has_real_values(pair.prediction) and has_real_values(pair.target)):
            return None
        return pair

    def is_from_model(self, tensor: Tensor) -> bool:
        """Whether it was computed from something that trains, with or without a graph."""
        if tensor.requires_grad:
            return not internals.base(tensor).is_leaf or bool(self._facts(tensor).cuts)
        return any(self._cuts[cut].kind != "entry" for cut in self._facts(tensor).cuts)

    def _built_in(self, op: events.Op) -> Pair | None:
        given = dict(zip(("input", "target"), op.args, strict=False)) | op.kwargs
        prediction, target = given.get("input"), given.get("target")
        if not isinstance(prediction, Tensor) or not isinstance(target, Tensor):
            return None
        if prediction.requires_grad or target.requires_grad:
            swapped = not prediction.requires_grad
        else:
            swapped = self.is_from_model(target) and not self.is_from_model(prediction)
        if swapped:
            prediction, target = target, prediction
        born = self._facts(prediction).born
        is_probability = op.name == "binary_cross_entropy" or (born and born.op == "sigmoid")
        return Pair(
            BUILT_IN[op.name],
            prediction,
            target,
            swapped,
            class_axis=1 if prediction.dim() > 1 and op.name != "kl_div" else -1,
            threshold=0.5 if is_probability else 0,
            ignore_index=given.get("ignore_index"),
        )

    def _compared(self, op: events.Op) -> Pair | None:
        """`prediction - target` or `prediction == target`, in either order."""
        first, second = op.inputs[:2]
        if (
            not (has_real_values(first) and has_real_values(second))
            or first.numel() != second.numel()
        ):
            return None
        if first.requires_grad != second.requires_grad:
            swapped = second.requires_grad
        elif self.is_from_model(first) != self.is_from_model(second):
            swapped = self.is_from_model(second)
        else:
            return None
        prediction, target = (second, first) if swapped else (first, second)
        if not self.is_from_model(prediction):
            return None  # a weight, and not a prediction
        if op.name in EQUALITIES:
            return Pair("labels", prediction, target, swapped)
        return Pair("numbers", prediction, target, swapped, may_be_no_loss=True)

    def _picked(self, op: events.Op) -> Pair | None:
        """`target * log_p`, `log_p.gather(1, target)` or `log_p[rows, target]`.

        The author may have forgotten the logarithm, or the softmax too.
        """
        scores, target = op.inputs[0], op.inputs[-1]
        swapped = op.name == "mul" and target.requires_grad
        if swapped:
            scores, target = target, scores
        if target.requires_grad or not scores.requires_grad or scores.dim() == 0:
            return None
        born = self._facts(scores).born
        task: Task | None = None
        is_logarithm = born is not None and born.op in _LOGARITHMS
        if is_logarithm:
            task = _task_behind(self._graph.of([scores]))
        elif born and born.op in ("softmax", "linear") and self._graph.modules.current is None:
            # One score for each sample, as a critic gives, is no choice between classes.
            has_classes = 1 < scores.shape[-1] == internals.base(scores).shape[-1]
            task = "classes" if has_classes or born.op == "softmax" else None
        if task is None:
            return None
        if op.name == "mul":
            fits = target.numel() == scores.numel()
            if task == "classes" and not target.is_floating_point():
                target = target.float()  # one-hot rows
        else:
            fits = task == "classes" and target.dtype is torch.int64
            fits = fits and target.numel() * scores.shape[-1] == scores.numel()
        if not fits:
            return None
        may_be_no_loss = not is_logarithm
        return Pair(task, scores, target, swapped, -1, _HALF_AS_LOGARITHM, None, may_be_no_loss)


def _task_behind(nodes: list[LiveNode]) -> Task | None:
    """What kind of probabilities a logarithm was taken of."""
    while len(nodes) == 1 and nodes[0].data.op in _KEEP_MEANING:
        nodes = list(nodes[0].parents)
    return _TASK_OF_ACTIVATION.get(nodes[0].data.op) if len(nodes) == 1 else None
