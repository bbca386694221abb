"""The parts of torch's Python that act differently when there is a GPU."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from torch.utils.checkpoint import DefaultDeviceType

from explorer.capture import internals
from explorer.capture.cuda.placement import GPU, device_at, on_gpu, place_of, put
from explorer.capture.patches import wrap
from explorer.capture.tensors import tensors_in

Original = Callable[..., Any]


def install(undo: ExitStack) -> None:
    """Called when the simulation wakes, so that none of this slows a CPU script."""
    # torch/amp/autocast_mode.py and grad_scaler.py switch themselves off on this answer.
    wrap(undo, internals.AMP_IS_MISSING, lambda _: False)
    # A checkpoint recomputes under the autocast state that this device had in the forward pass.
    undo.enter_context(patch.object(DefaultDeviceType, "get_device_type", lambda: "cuda"))
    wrap(undo, internals.TENSOR_GROUPING, _group)
    wrap(undo, (nn.DataParallel, "__init__"), _replicate)
    wrap(undo, (nn.DataParallel, "forward"), _scatter)
    wrap(undo, internals.LOADER_START, _start_loader)
    for target in (internals.FUNCTION_BACKWARD, internals.MODULE_HOOK):
        wrap(undo, target, _receive_gradients)


def _group(group: Original, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
    """Torch moves other operands to each group's device, which its C++ gives as the CPU."""
    groups = {}
    for (device, dtype), members in group(*args, **kwargs).items():
        if device.type == "cpu":
            with internals.unobserved():
                places = {place_of(tensor) for tensor in tensors_in(members[0][0])}
            device = device_at(places.pop() if len(places) == 1 else "unknown", disguised=True)
        groups[device, dtype] = members
    return groups


def _replicate(init: Original, parallel: nn.DataParallel[Any], *args: Any, **kwargs: Any) -> None:
    """torch/nn/parallel/data_parallel.py: with one GPU, the module is moved there."""
    init(parallel, *args, **kwargs)
    parallel.module.to(GPU)


def _scatter(forward: Original, parallel: nn.DataParallel[Any], *args: Any, **kwargs: Any) -> Any:
    """So are the inputs of each call."""
    with internals.unobserved():
        moved = all(map(on_gpu, parallel.parameters()))
    if moved:
        args, kwargs = internals.map_tensors(lambda tensor: tensor.to(GPU), (args, kwargs))
    return forward(parallel, *args, **kwargs)


def _start_loader(init: Original, iterator: Any, loader: Any) -> None:
    """torch/utils/data/dataloader.py: with a GPU there is no warning, and batches are pinned."""
    if not loader.pin_memory:
        init(iterator, loader)
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'pin_memory' argument is set")
        init(iterator, loader)
    if not loader.num_workers:  # with workers, a thread would ask the driver for its device
        internals.pin_batches(iterator)


def _receive_gradients(original: Original, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The engine made these gradients out of our sight."""
    if internals.current_node() is not None:
        with internals.unobserved():
            put([tensor for tensor in tensors_in(args) if not on_gpu(tensor)], "unknown")
    return original(owner, *args, **kwargs)


def hook_on(tensor: Tensor, hook: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    """The gradient that a tensor's hook gets is on that tensor's device."""
    place = place_of(tensor)

    def placed(gradient: Tensor) -> Any:
        with internals.unobserved():
            put(tensors_in([gradient]), place)
        return hook(gradient)

    return placed
