"""What cuDNN's node would save for backward, where the CPU's nodes save less.

After `_cudnn_rnn` in tools/autograd/derivatives.yaml: the input, the first states, every weight
and the output, whichever of them need a gradient. The last states are not saved.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from explorer.capture import internals
from explorer.capture.rnn_calls import RnnCall
from explorer.capture.tensors import grad_fns

_KEY = "autograd_explorer_cudnn"  # in the metadata of the nodes by which a gradient enters the call
_NEVER_CAST = (torch.float16, torch.float64)  # aten/src/ATen/cudnn/AutocastRNN.cpp


class Kept(NamedTuple):
    name: str  # as `CudnnRnnBackward0` calls it
    tensor: Tensor  # detached, so it shares the memory and the version counter but holds no graph
    version: int


def keep(call: RnnCall | None, results: tuple[Tensor, ...]) -> None:
    """Note the versions of what this call would save, if cuDNN ran it."""
    # Torch does not check what a hook has packed, as in a checkpoint.
    if call is None or internals.has_saving_hooks():
        return
    saved = dict(zip(("hx", "cx"), call.initial, strict=False))
    saved["input"] = call.input
    saved |= {f"weight[{index}]": weight for index, weight in enumerate(call.weights)}
    if torch.is_autocast_enabled("cuda"):  # then it saves its own casts of the others
        dtype = results[0].dtype
        saved = {name: t for name, t in saved.items() if t.dtype == dtype and dtype in _NEVER_CAST}
    saved["result0"] = results[0]
    kept = [Kept(name, t.detach(), internals.version(t)) for name, t in saved.items()]
    # A write to a view takes the view's own node out of the graph.
    for grad_fn in grad_fns(map(internals.base, results)):
        grad_fn.metadata[_KEY] = kept


def overwritten(grad_fn: internals.GradFn) -> list[Kept]:
    """The node is about to run. As torch does, let go of what it saved unless the graph is kept."""
    kept: list[Kept] = grad_fn.metadata.get(_KEY, [])
    stale = [each for each in kept if internals.version(each.tensor) != each.version]
    if kept and not internals.keeps_graph():
        kept.clear()
    return stale
