"""What we ask of each new node: its results, what it saved, and how it can be hooked."""

from __future__ import annotations

from collections.abc import Collection

from msgspec import Struct

from explorer.capture import internals
from explorer.capture.internals import GradFn
from explorer.capture.tensors import Storages
from explorer.trace.graph import Saved, TensorInfo


class Description(Struct, gc=False):
    """The part that a repeated call shares with an earlier one."""

    name: str
    outputs: tuple[TensorInfo, ...]
    is_result: bool  # the call returned its tensor
    shares_hook: bool  # see `Hooks.add`
    may_be_complex: bool
    # It needs no hook after it has run: what it sent can be read from what other nodes receive.
    is_quiet: bool = False


Described = list[tuple[GradFn, Description, tuple[Saved, ...]]]  # oldest first


def ask(
    nodes: Collection[GradFn], results: list[GradFn], storages: Storages, is_seen: bool = False
) -> Described:
    """With `is_seen`, the mode is on, and will also see a hook being put on their tensors."""
    described, returned = [], set(results)
    for node in sorted(nodes, key=internals.age):
        outputs, is_result = internals.output_infos(node), node in returned
        is_ordinary = type(node) is not internals.AccumulateGrad and not internals.is_python(node)
        shares_hook = is_seen and is_ordinary and len(outputs) == 1
        may_be_complex = len(outputs) != 1 or outputs[0].is_complex
        saved = tuple([storages.saved(*kept) for kept in internals.saved_tensors(node)])
        description = Description(
            type(node).__name__, outputs, is_result, shares_hook, may_be_complex
        )
        described.append((node, description, saved))
    return described
