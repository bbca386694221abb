"""Hooks and wrappers that keep the graph up to date and turn what torch does into events."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from torch.compiler import is_compiling
from torch.optim import Optimizer

from explorer.capture import internals, patches
from explorer.capture.context import Context, Original
from explorer.capture.emitters.constructors import Constructors
from explorer.capture.emitters.engine import Engine
from explorer.capture.emitters.functions import Functions
from explorer.capture.emitters.modules import ModuleCalls
from explorer.capture.emitters.ops import Ops
from explorer.capture.emitters.optimizers import Optimizers


class Emitter(Protocol):
    def install(self) -> None:
        """All of it lasts until `context.undo` is closed."""


Emitters = tuple[Callable[[Context], Emitter], ...]
EMITTERS: Emitters = (ModuleCalls, Optimizers, Constructors, Functions, Engine, Ops)


def uninstall_soon(context: Context) -> None:
    """At the next module call or `zero_grad`, since a mode cannot be left from inside its call."""

    def leave(original: Original, /, *args: Any, **kwargs: Any) -> Any:
        if not is_compiling() and isinstance(internals.top_mode(), Ops):
            context.undo.close()
        return original(*args, **kwargs)

    for target in (internals.MODULE_CALL, (Optimizer, "zero_grad")):
        patches.wrap(context.undo, target, leave)
