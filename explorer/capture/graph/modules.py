"""Which module is running, and what the user calls it."""

from __future__ import annotations

import inspect
import itertools
import re
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from torch import Tensor, nn

from explorer.capture import dynamo, internals
from explorer.capture.stacks import Stacks, called_by_user, is_users, library_frame, user_frames
from explorer.capture.variables import named_tensors, variables
from explorer.trace.graph import Call, Leaf, Module

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_MODULE_FILE = inspect.getfile(nn.Module)
_CALLEE = re.compile(r"(?:self\.)?([A-Za-z_][\w.]*(?:\[[^\]]*\])?)\(")

# With any mode active these give up their fast path, which changes their padded outputs.
_FAST_PATHS = tuple(
    cls.forward
    for cls in (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)
)


@dataclass(slots=True)
class ModuleFacts:
    data: Module
    has_fast_path: bool
    alive: weakref.ref[nn.Module]
    mode_set_at: int | None = None  # the stack of the latest `train()` or `eval()`


class LiveCall(Struct, eq=False, gc=False):
    data: Call
    module: ModuleFacts
    parent: LiveCall | None


class Modules:
    def __init__(self, stacks: Stacks) -> None:
        self.current: LiveCall | None = None
        self._stacks = stacks
        self._facts: dict[int, ModuleFacts] = {}
        self._module_ids = itertools.count()
        self._call_ids = itertools.count()

    @property
    def running(self) -> Module | None:
        return self.current.module.data if self.current else None

    @property
    def mode_set_at(self) -> int | None:
        """The stack of the latest `train()` or `eval()` of the module that is running."""
        return self.current.module.mode_set_at if self.current else None

    def facts(self, module: nn.Module) -> ModuleFacts:
        key, table = id(module), self._facts
        facts = table.get(key)
        if facts is None:
            forward = inspect.getattr_static(type(module), "forward")
            code = getattr(inspect.unwrap(forward), "__code__", None)
            users = code is not None and is_users(code.co_filename)
            data = Module(next(self._module_ids), type(module).__name__, users=users)
            alive = weakref.ref(module, lambda _: table.pop(key, None))
            facts = table[key] = ModuleFacts(data, forward in _FAST_PATHS, alive)
        return facts

    def alive(self) -> list[nn.Module]:
        found = [facts.alive() for facts in list(self._facts.values())]
        return [module for module in found if module is not None]

    def with_framework_model(self, scope: dict[str, Any]) -> dict[str, Any]:
        """In `fit(Net())` no variable leads to the model, which its methods know as `self`."""
        is_librarys_call = library_frame() is not None

        def is_model(module: nn.Module) -> bool:
            data = self.facts(module).data
            has_no_name = is_librarys_call and data.users and data.path == data.type
            return has_no_name or hasattr(type(module), "training_step")

        models = list(filter(is_model, self.alive()))
        if not models or any(value is models[-1] for value in scope.values()):
            return scope
        return {"self": models[-1], **scope}

    def enter(self, module: nn.Module) -> int:
        """Returns the stack of the call."""
        facts = self.facts(module)
        stack = self._stacks.current(own_frames=4)  # this one, and those of the wrapper
        if not facts.data.path:
            facts.data.path = self._path(module, stack)
            if internals.is_compiled(module):
                self._stacks.saw_compiled_code = True
                dynamo.skip_our_code()
        parent = self.current.data.id if self.current else None
        call = Call(next(self._call_ids), facts.data.id, parent, stack)
        self.current = LiveCall(call, facts, self.current)
        return stack

    def leave(self) -> None:
        self.current = self.current.parent if self.current else None

    def name_parameter(self, tensor: Tensor, leaf: Leaf) -> None:
        for running, facts in self._enclosing():
            for name, parameter in running.named_parameters():
                if parameter is tensor:
                    leaf.name, leaf.module = f"{facts.path}.{name}", facts.id
                    leaf.in_eval = not running.training
                    return
            plain = {key: value for key, value in vars(running).items() if key not in _REGISTRIES}
            for name, _, index, attribute in named_tensors(plain):
                if attribute is tensor:
                    leaf.name, leaf.module = f"{facts.path}.{name}{index}", facts.id
                    leaf.loose = True
                    return

    def _enclosing(self) -> list[tuple[nn.Module, Module]]:
        running, call = [], self.current
        while call is not None:
            if (module := call.module.alive()) is not None:
                running.append((module, call.module.data))
            call = call.parent
        return running

    def _path(self, module: nn.Module, stack: int) -> str:
        for running, facts in self._enclosing():
            for name, child in running.named_modules():
                if child is module:
                    return f"{facts.path}.{name}"
            for name, held in vars(running).items():  # a plain list or dict
                for key, child in _items(held):
                    if child is module:
                        return f"{facts.path}.{name}[{key!r}]"
        if not called_by_user(through=_MODULE_FILE):  # as by `checkpoint(block, x)`
            scope = next(map(variables, user_frames()), {})
            names = (name for name, value in scope.items() if value is module and name != "self")
            return next(names, "") or _path_in(scope, module) or type(module).__name__
        frames = self._stacks.all[stack]
        callee = _CALLEE.match(self._stacks.text_from(frames[0])) if frames else None
        if callee and callee[1] == "self" and hasattr(type(module), "training_step"):
            scopes = (variables(frame).items() for frame in user_frames())
            names = (name for scope in scopes for name, value in scope if value is module)
            return next((name for name in names if name != "self"), "self")
        named = callee and callee[1] != "self" and not callee[1].endswith(type(module).__name__)
        return callee[1] if callee and named else type(module).__name__


def _path_in(scope: dict[str, Any], module: nn.Module) -> str:
    """For a part that is called without its whole, as by `checkpoint_sequential`."""
    for name, value in scope.items():
        if name != "self" and issubclass(type(value), nn.Module):
            for path, child in nn.Module.named_modules(value):
                if child is module:
                    return f"{name}.{path}"
    return ""


def _items(container: object) -> Iterable[tuple[object, object]]:
    if type(container) is dict:
        return container.items()
    if type(container) is list:
        return enumerate(container)
    return ()
