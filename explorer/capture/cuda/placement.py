"""Which device a tensor is on, whether the GPU is real or simulated."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor

from explorer.capture import internals
from explorer.capture.tensors import storage_of

# "unknown" is for a tensor that the simulation did not see made. It never causes a prediction.
Place = Literal["cpu", "cuda", "unknown"]

GPU = torch.device("cuda", 0)
# Torch's own Python must take its CPU paths, yet tell the two places apart. It gets this instead.
DISGUISED_GPU = torch.device("cpu", 99)
# For an unknown place. Each equals its twin above, and is recognised by identity as a `device=`.
PROBABLY_GPU = torch.device("cuda", 0)
PROBABLY_DISGUISED_GPU = torch.device("cpu", 99)


def place_of(tensor: Tensor) -> Place:
    if tensor.is_cuda:
        return "cuda"
    storage = _home(tensor)
    return "unknown" if storage is None else getattr(storage, "_explorer_place", "cpu")


def on_gpu(tensor: Tensor) -> bool:
    return place_of(tensor) == "cuda"


def put(tensors: Iterable[Tensor], place: Place) -> None:
    for tensor in tensors:
        if (storage := _home(tensor)) is not None:
            put_storage(storage, place)


def put_storage(storage: Any, place: Place) -> None:
    storage._explorer_place = place


def place_of_storage(storage: Any) -> Place:
    return getattr(storage, "_explorer_place", "cpu")


def device_at(place: Place, disguised: bool) -> torch.device:
    """The answer to `tensor.device`."""
    if place == "cpu":
        return torch.device("cpu")
    if disguised:
        return DISGUISED_GPU if place == "cuda" else PROBABLY_DISGUISED_GPU
    return GPU if place == "cuda" else PROBABLY_GPU


def place_meant(device: Any) -> Place | None:
    """Where a `device` argument points; None for other devices, such as "meta"."""
    if device is PROBABLY_GPU or device is PROBABLY_DISGUISED_GPU:
        return "unknown"
    kind = str(device).partition(":")[0]
    if str(device) == str(DISGUISED_GPU) or type(device) is int or kind == "cuda":
        return "cuda"
    return "cpu" if kind == "cpu" else None


def shares_memory(tensor: Tensor, others: Iterable[Tensor]) -> bool:
    storage = _home(tensor)
    return any(_home(other) is storage for other in others)


def _home(tensor: Tensor) -> Any:
    """The storage that carries the tensor's place."""
    storage = storage_of(tensor)
    if storage is None:
        with internals.unobserved():  # a lazy parameter refuses the question
            return storage_of(internals.sparse_values(tensor) if tensor.is_sparse else tensor)
    return storage
