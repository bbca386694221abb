"""Copies the steps behind a failed call's operands to plain data."""

from __future__ import annotations

import traceback
from collections import deque
from collections.abc import Container, Iterable

from torch import Tensor

from explorer.capture.context import Context
from explorer.capture.observers.shared.failure_log import FailureLog
from explorer.capture.observers.shared.step_log import LiveStep, StepLog
from explorer.capture.stacks import is_users
from explorer.capture.variables import named_tensors, variables
from explorer.trace.graph import TensorInfo
from explorer.trace.sections.failures import Failure, Operand
from explorer.trace.sections.provenance import TensorStep

MAX_STEPS = 3000
MAX_SOURCES = 12  # of one step. Of a longer list, those that differ are kept
MAX_VARIABLES = 4


def add_history(
    context: Context, failure: Failure, error: BaseException, used: list[tuple[Operand, LiveStep]]
) -> None:
    sources = _ancestors(step for _, step in used)
    numbers = {step: number for number, step in enumerate(_oldest_first(sources))}
    failure.steps = []
    for live in numbers:
        known = [numbers[each] for each in sources[live] if each in numbers]
        step = _copied(live, known)
        step.is_cut_off = live.sources is None or len(known) < len(sources[live])
        failure.steps.append(step)
    for operand, live in used:
        operand.step = numbers[live]
    failure.earlier_operands = _earlier_operands(context, failure, numbers)
    for depth, name, tensor in _variables(failure, error):
        storage = context.graph.storages.facts(tensor)
        number = numbers.get(storage.step_of(tensor))
        if number is not None and not tensor.is_nested:
            step = failure.steps[number]
            if step.tensor.shape == tensor.shape and len(step.variables) < MAX_VARIABLES:
                step.variables.append((depth, name))
            if leaf := storage.leaves.get(id(tensor)):
                step.leaf = leaf.id


def _ancestors(steps: Iterable[LiveStep]) -> dict[LiveStep, list[LiveStep]]:
    """The nearest steps, each with those of its sources that are worth keeping."""
    found: dict[LiveStep, list[LiveStep]] = {}
    pending = deque(steps)
    while pending and len(found) < MAX_STEPS:
        step = pending.popleft()
        if step not in found:
            found[step] = _telling(step.sources or ())
            pending += found[step]
    return found


def _telling(sources: tuple[LiveStep, ...]) -> list[LiveStep]:
    """Of a batch's samples, say: one of each origin and shape, and those with the extremes."""
    if len(sources) <= MAX_SOURCES:
        return list(sources)
    kinds: dict[object, LiveStep] = {}
    for each in sources:
        kinds.setdefault((each.stack, each.shape, each.dtype, each.non_finite), each)
    ranges = {each: each.range for each in sources if each.range}
    kept = list(kinds.values())[:MAX_SOURCES]
    if ranges:
        kept.append(min(ranges, key=lambda each: ranges[each].low or 0))
        kept.append(max(ranges, key=lambda each: ranges[each].high or 0))
    return list(dict.fromkeys(kept))


def _oldest_first(sources: dict[LiveStep, list[LiveStep]]) -> list[LiveStep]:
    """Each after its sources, without recursion."""
    ordered: dict[LiveStep, None] = {}
    pending = list(sources)
    while pending:
        waiting = [x for x in sources[pending[-1]] if x in sources and x not in ordered]
        if waiting:
            pending += waiting
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def _info(step: LiveStep) -> TensorInfo:
    return TensorInfo(tuple(step.shape), str(step.dtype).removeprefix("torch."))


def _copied(live: LiveStep, sources: list[int]) -> TensorStep:
    step = TensorStep(live.op, live.stack, _info(live), sources, node=live.node, range=live.range)
    step.non_finite, step.is_parameter = live.non_finite, live.is_parameter
    step.frozen_at = live.frozen_at
    if live.call is not None and not live.call.module.data.users:
        step.layer = live.call.module.data
        step.batch_first = batch_first_of(live.call.module.alive())
    return step


def batch_first_of(module: object) -> bool | None:
    flag = getattr(module, "__dict__", {}).get("batch_first")
    return flag if isinstance(flag, bool) else None


def _earlier_operands(
    context: Context, failure: Failure, behind: Container[LiveStep]
) -> list[TensorInfo]:
    """What the same call was given the last time that it worked."""
    nodes = context.shared(FailureLog).nodes
    op = next((each.data.op for each in reversed(nodes) if each.data.id == failure.node), "")
    is_layers_check = failure.module is not None and failure.module.type == op
    has_weights = any(each.attribute for each in failure.operands)  # then any call of it counts
    for step in reversed(context.shared(StepLog).recent):
        if (step.stack != failure.stack and not has_weights) or not step.sources:
            continue
        module = step.call.module.data if step.call and not step.call.module.data.users else None
        is_same_op = step.op == op
        if is_layers_check:  # its own calls on the way to the check are not an earlier time
            is_same_op = len(step.sources) > 1 and step not in behind
        if is_same_op and module is failure.module:
            return [_info(each) for each in step.sources[:MAX_SOURCES]]
    return []


def _variables(failure: Failure, error: BaseException) -> Iterable[tuple[int, str, Tensor]]:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [frame for frame in reversed(frames) if is_users(frame.f_code.co_filename)]
    for depth, frame in enumerate(own[len(failure.raised_in) :]):
        for name, _, index, tensor in named_tensors(variables(frame)):
            yield depth, name + index, tensor
