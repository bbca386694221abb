"""Runs guesses at how to call a model, and reports how far each one got."""

from __future__ import annotations

import gc
import math
import random
import re
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn.modules import module as hooks

from explorer import top_level
from explorer.capture.patches import wrap
from explorer.capture.process.distributed import world_size
from explorer.capture.trials import shortcuts
from explorer.capture.trials.anatomy import Layer, Output, layer_of, outputs_in
from explorer.capture.trials.conditions import Conditions, Demand
from explorer.capture.trials.flow import Flow

Shape = tuple[int, ...]
FILE = "<trial>"  # under this name the user's text is compiled
ENDLESS = "Endless"  # the error of a call that ran more instructions than we follow
BUILT = 10**6  # the progress of a constructor that returns
_MAX_INSTRUCTIONS = 4_000_000
_FREE_CALLS = 4000
# What each thing adds to an attempt's `work`, in which 1 is roughly a nanosecond of one core.
_ATTEMPT, _INSTRUCTION, _LAYER_CALL, _MODULE, _WEIGHT = 1_200_000, 500, 40_000, 100_000, 6
_TORCH_CALL, ELEMENT_WORK, _PRODUCTS_PER_UNIT = 20_000, 3, 25
_RESAMPLED = 10
_REPEATED_WEIGHT = 1  # one that is copied, not drawn
_MADE_PER_WEIGHT = 1.5  # the elements that a call may make, for each weight that memory allows
_LARGE_MODEL = 20_000_000  # weights


class OutOfTime(BaseException):
    """Not an Exception, so that the model's own handlers let it pass."""


class _Endless(BaseException):
    pass


@dataclass
class Attempt:
    progress: int = 0  # the distinct instructions and layers that ran
    error: str = ""  # its type; empty if there was none
    message: str = ""
    line: int | None = None  # the user's innermost
    built: bool = False  # the constructor returned
    clash: bool = False  # a layer refused the width that the one before it always gives
    outputs: list[Output] = field(default_factory=list)
    work: int = 0  # what it cost us: counted, not timed, and so the same on a busy machine
    calls: int = 0  # of torch
    load: int = 0  # the elements that its layers gave, and a share of their multiplications
    elements: int = 0  # that the call made, also outside any layer
    time_steps: int = 0  # the most that one recurrent layer saw; 0 if none ran
    nearby: dict[str, Shape] = field(default_factory=dict)  # the tensors in the failed line
    numbers: dict[str, int | Shape] = field(default_factory=dict)  # and the sizes named there
    demands: list[Demand] = field(default_factory=list)  # of the check that failed there
    operands: list[Shape] = field(default_factory=list)  # of the torch call that failed
    origins: frozenset[str] = frozenset()  # the inputs from which those were computed
    read: frozenset[str] = frozenset()  # the inputs that reached any call
    key: str | None = None  # that was looked up in vain, in a dict or in a tensor


class Bench:
    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope = scope
        self.deadline = 0.0  # on the monotonic clock
        self.max_weights = math.inf  # elements, in one model
        self.seed = 1  # of an attempt's inputs
        self.to_beat: Attempt | None = (
            None  # a call that takes far longer to get no further is ended
        )
        self._own: dict[str, Any] = {}
        self._setup: str | None = None
        self._reached: set[object] = set()
        self._widths: list[Layer] = []
        self._time_steps: Counter[int] = Counter()  # by the id of a recurrent layer
        self._lines: list[str] = []
        self._conditions = Conditions()
        self._weights = 0  # built since garbage was last collected
        self._has_own_group = False

    def load(self, text: str) -> bool:
        """Run the user's text. False if it calls a model by itself, and so needs no driver."""
        calls: list[bool] = []

        def note_call(*_: Any) -> None:  # a constructor may call its layers to measure them
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            calls.append(not any(frame.f_code.co_name == "__init__" for frame in frames))

        self._lines = text.split("\n")
        with hooks.register_module_forward_pre_hook(note_call), ExitStack() as undo:
            shortcuts.without_torchscript(undo)
            top_level.execute(top_level.compiled(text, FILE), self.scope)
        self._own, self._conditions = dict(self.scope), Conditions(text)
        self._has_own_group = bool(world_size())
        return not any(calls)

    def reset(self) -> None:
        """Forget the variables that earlier attempts set."""
        for name in self.scope.keys() - self._own.keys():
            del self.scope[name]
        self.scope.update(self._own)
        self._setup = None
        if world_size() and not self._has_own_group:
            torch.distributed.destroy_process_group()
        if self._weights > _LARGE_MODEL:  # two of them may not fit in memory
            self._weights = 0
            gc.collect()

    def attempt(
        self,
        setup: str,
        forward: str,
        model: str,
        output: str,
        inputs: Mapping[str, str],
        grad: bool,
    ) -> Attempt:
        """Build the model, unless the last attempt did, and call it.

        `inputs` has each input's variable, by its name. Without `grad`, faults of autograd cannot
        stop the call, so they do not count against a guess. For the same reason an old-style
        Function just runs its `forward`.
        """
        result, flow, built_with = Attempt(work=_ATTEMPT), Flow(), 0
        self._reached, self._widths, self._time_steps = set(), [], Counter()
        try:
            with self._following(result, flow, inputs):
                if self._setup != setup:
                    self.reset()
                    seed(0)
                    with flow:
                        exec(setup, self.scope)
                    self._setup = setup
                    self._reached = set()
                result.built, built_with = True, flow.elements
                flow.max_elements = built_with + _MADE_PER_WEIGHT * self.max_weights
                seed(self.seed)
                with self._as_new(self.scope.get(model)), torch.set_grad_enabled(grad):
                    kept = dict(getattr(self.scope.get(model), "__dict__", {}))
                    with flow:
                        exec(forward, self.scope)
                    result.outputs = outputs_in(self.scope[output], output)
                    if self.scope[output] is None:
                        result.outputs = _stored(self.scope.get(model), model, kept)
                    result.outputs += _side_losses(self.scope.get(model), model)
        except _Endless:
            result.error = ENDLESS
        except (Exception, SystemExit) as error:
            result.error, result.message = type(error).__name__, str(error).strip()[:600]
            frames = traceback.walk_tb(error.__traceback__)
            own = [(frame, line) for frame, line in frames if frame.f_code.co_filename == FILE]
            if own:
                nearby = self._tensors_in(*own[-1])
                result.line, result.nearby = own[-1][1], {k: _shape(v) for k, v in nearby.items()}
                result.operands = [_shape(each) for each in flow.refused if _is_sized(each)]
                result.origins = flow.origins(flow.refused or list(nearby.values()))
                result.numbers = self._numbers_in(*own[-1])
                result.demands = self._conditions.demands(*own[-1])
                result.key = flow.key or _missing_key(error) or self._conditions.key(*own[-1])
            result.clash = self._is_clash(result.message)
        result.elements, result.read = flow.elements - built_with, frozenset(flow.read)
        result.calls = flow.calls
        result.work += _TORCH_CALL * flow.calls + ELEMENT_WORK * flow.elements
        result.work += flow.products // _PRODUCTS_PER_UNIT + _RESAMPLED * flow.resampled
        # Building counts for the same however it was done: wider models are not better guesses.
        result.progress = len(self._reached) + BUILT * result.built
        if result.message == shortcuts.NOT_A_PATH:  # never the closest guess, which runs for real
            result.progress = 0
        result.time_steps = max(self._time_steps.values(), default=0)
        return result

    def _tensors_in(self, frame: FrameType, line: int) -> dict[str, Tensor]:
        names = re.findall(r"\w+", "".join(self._lines[line - 1 : line]))
        values: dict[str, Any] = {name: frame.f_locals.get(name) for name in names}
        return {name: each for name, each in values.items() if _is_plain(each)}

    def _numbers_in(self, frame: FrameType, line: int) -> dict[str, int | Shape]:
        """With those of the line before, which may be the test that led to a `raise`."""
        found: dict[str, int | Shape] = {}
        text = " ".join(self._lines[max(line - 2, 0) : line])
        own = getattr(frame.f_locals.get("self"), "__dict__", {})
        for name in re.findall(r"(?:self\.)?\w+", text):
            value = own.get(name[5:]) if name.startswith("self.") else frame.f_locals.get(name)
            if type(value) is int:
                found[name] = value
            elif isinstance(value, tuple | list) and all(type(each) is int for each in value):
                found[name] = tuple(value)
        return found

    def _is_clash(self, message: str) -> bool:
        if len(self._widths) < 2:
            return False
        before, failed = self._widths[-2:]
        got = re.search(r"\(\d+x(\d+) and|but got (\d+) channels|Expected \d+, got (\d+)", message)
        comparable = (before.kind == "conv") == (failed.kind == "conv")
        return comparable and got is not None and int("".join(got.groups(""))) == before.gives

    @contextmanager
    def _following(self, result: Attempt, flow: Flow, inputs: Mapping[str, str]) -> Iterator[None]:
        instructions, has_begun = 0, False
        weights: dict[int, int] = {}
        rival = self.to_beat or Attempt()
        most_calls, furthest = _FREE_CALLS + 3 * rival.calls, rival.progress

        def on_call(frame: FrameType, *_: Any) -> Any:
            nonlocal has_begun
            if frame.f_code.co_filename != FILE:
                return None
            if result.built and not has_begun and self.scope.keys() >= set(inputs.values()):
                has_begun = True
                flow.follow({name: self.scope[each] for name, each in inputs.items()})
            frame.f_trace = on_step  # first, or Python 3.13 skips the instructions of a first call
            frame.f_trace_opcodes = True
            return on_step

        def on_step(frame: FrameType, *_: Any) -> Any:
            nonlocal instructions
            self._reached.add((frame.f_code, frame.f_lasti))
            instructions += 1
            result.work += _INSTRUCTION
            if instructions > _MAX_INSTRUCTIONS:
                raise _Endless
            if flow.calls > most_calls and result.built and BUILT + len(self._reached) < furthest:
                raise _Endless
            if time.monotonic() > self.deadline:
                raise OutOfTime
            return on_step

        def before_layer(module: nn.Module, *_: Any) -> None:
            if (layer := layer_of(module)) and layer.gives:
                self._widths.append(layer)

        def after_layer(module: nn.Module, given: tuple[Any, ...], made: Any) -> None:
            self._reached.add(id(module))
            size = made.numel() if isinstance(made, Tensor) and not module._modules else 0
            result.work += _LAYER_CALL
            result.load += size
            if given and isinstance(module, nn.RNNBase | nn.RNNCellBase):
                self._time_steps[id(module)] += _time_steps(module, given[0])

        def on_weight(_: nn.Module, __: str, weight: Tensor) -> None:
            size = 0 if nn.parameter.is_lazy(weight) else weight.numel()
            self._weights += size
            weights[id(weight)] = size
            if size >= shortcuts.MANY_WEIGHTS and sum(weights.values()) > self.max_weights:
                raise MemoryError  # before it is filled, which would end the whole search
            each = _WEIGHT if size < shortcuts.MANY_WEIGHTS else _REPEATED_WEIGHT
            result.work += _MODULE + each * size

        def on_convolution(products: int, is_skipped: bool) -> None:
            if is_skipped:
                result.load += products // 100
            else:
                result.work += products // _PRODUCTS_PER_UNIT

        with ExitStack() as undo:
            shortcuts.without_torchscript(undo)
            shortcuts.without_heavy_arithmetic(undo, on_convolution)
            shortcuts.without_long_draws(undo)
            shortcuts.without_descriptors(undo, FILE)
            undo.enter_context(hooks.register_module_forward_pre_hook(before_layer))
            undo.enter_context(hooks.register_module_forward_hook(after_layer))
            undo.enter_context(hooks.register_module_parameter_registration_hook(on_weight))
            wrap(undo, (Function, "__call__"), lambda _, op, *args: op.forward(*args))
            undo.callback(sys.settrace, sys.gettrace())
            sys._getframe().f_trace_opcodes = True  # Python 3.12 wants this before `settrace`
            sys.settrace(on_call)
            yield

    @contextmanager
    def _as_new(self, model: object) -> Iterator[None]:
        """Undo what a call stores on the model, such as a state sized for this batch."""
        modules = list(nn.Module.modules(model)) if isinstance(model, nn.Module) else []
        states = [(each, dict(vars(each)), dict(each._buffers)) for each in modules]
        if any(isinstance(each, nn.modules.lazy.LazyModuleMixin) for each in modules):
            self._setup, states = None, []
        try:
            yield
        finally:
            for module, attributes, buffers in states:
                vars(module).clear()
                vars(module).update(attributes)
                module._buffers.update(buffers)


def seed(number: int) -> None:
    torch.default_generator.manual_seed(number)
    random.seed(number)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(number)


def _missing_key(error: BaseException) -> str | None:
    key = error.args[0] if isinstance(error, KeyError) and error.args else None
    return key if isinstance(key, str) else None


def _is_plain(value: object) -> bool:
    return isinstance(value, Tensor) and type(value) is Tensor and not value.is_nested


def _is_sized(tensor: Tensor) -> bool:
    return _is_plain(tensor) or type(tensor) is nn.Parameter


def _shape(tensor: Tensor) -> Shape:
    return tuple(tensor.shape)


def _time_steps(layer: nn.Module, given: object) -> int:
    if isinstance(given, nn.utils.rnn.PackedSequence):
        return len(given.batch_sizes)
    if isinstance(layer, nn.RNNBase) and isinstance(given, Tensor):
        return given.shape[int(layer.batch_first and given.dim() == 3)]
    return 1


def _stored(model: object, name: str, before: dict[str, Any]) -> list[Output]:
    """The results of a call that keeps them on the model. A state alone is no result."""
    return [
        output
        for key, value in getattr(model, "__dict__", {}).items()
        if value is not before.get(key) and isinstance(value, Tensor)
        if key.isidentifier() and not re.search("hid|state|^_|^[hc][x0]?$", key)
        for output in outputs_in(value, f"{name}.{key}")
    ]


def _side_losses(model: object, name: str) -> list[Output]:
    """Terms such as `self.kl` that a model leaves for its training loop to add."""
    if not isinstance(model, nn.Module):
        return []
    return [
        output
        for path, module in model.named_modules()
        for key, value in vars(module).items()
        if re.search("loss|kl|penalty|reg", key) and key.isidentifier()
        if isinstance(value, Tensor) and value.grad_fn is not None
        for output in outputs_in(
            value, f"{name}.get_submodule({path!r}).{key}" if path else f"{name}.{key}"
        )
    ]
