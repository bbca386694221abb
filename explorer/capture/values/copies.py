"""Bounded copies of a tensor's values, taken without making the program wait for its GPU.

A copy shares no memory with the tensor, so later writes do not reach it. It stays on the tensor's
device until the trace is made. Most are dropped before that with their iteration, so a small tensor
may be cloned whole, and summarised only if it is read.

The caller sees to it that torch calls are not recorded meanwhile. The program's dispatch modes must
not see them either: a selective checkpoint keeps each op's results in order, and would hand one of
our copies to its recomputation.
"""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor

from explorer.capture import internals
from explorer.trace.graph import TensorInfo
from explorer.trace.sections.values import (
    MAX_CELLS,
    MAX_DIMENSIONS,
    Summary,
    TensorValues,
    as_matrix,
    cell_type,
    grid_of,
)

MAX_SPARSE_ELEMENTS = 2**16  # a sparse tensor is made dense first
_Reduced = tuple[TensorInfo, Tensor, tuple[Tensor, ...]]  # with the cells and the summary's fields


class Copy:
    __slots__ = ("_held", "_read")

    def __init__(self, held: Tensor | _Reduced) -> None:
        self._held = held
        self._read: TensorValues | None = None

    def read(self) -> TensorValues | None:
        """This waits for the device. None if that has failed, as after a device-side assert."""
        if self._read is None:
            try:
                with internals.without_dispatch_modes():
                    if isinstance(self._held, Tensor):
                        self._held = _reduced(self._held, may_look=True)
                    info, on_device, summary = self._held
                    cells = on_device.numpy(force=True)
                    numbers = [each.item() for each in summary]
            except (RuntimeError, TypeError):
                return None
            data = cells.astype(cells.dtype.newbyteorder("<"), copy=False).tobytes()
            self._read = TensorValues(info, data, _summary(info, numbers))
        return self._read


def copy_of(tensor: Tensor, may_look: bool, whole: bool = False) -> Copy | None:
    """None for a tensor with no elements that we can read, such as a meta or a nested one.

    With `may_look`, a CPU tensor's range is read at once, which saves most of the work.
    """
    try:
        with internals.without_dispatch_modes():
            values = _readable(tensor)
            if values is None:
                return None
            return Copy(values.clone() if whole else _reduced(values, may_look))
    except (RuntimeError, TypeError):  # batched by vmap, out of memory, or a dtype with no kernels
        return None


def _readable(tensor: Tensor) -> Tensor | None:
    if tensor.is_meta or tensor.is_nested or internals.runs_own_kernels(tensor):
        return None
    if tensor.dim() > MAX_DIMENSIONS:
        return None
    if tensor.layout is not torch.strided:
        return tensor.detach().to_dense() if tensor.numel() <= MAX_SPARSE_ELEMENTS else None
    tensor.untyped_storage()  # raises for one that is only a wrapper
    return tensor.data


def _reduced(values: Tensor, may_look: bool) -> _Reduced:
    info = internals.info(values)
    if values.numel() <= MAX_CELLS:
        return info, values.to(_cell_dtype(info.dtype), copy=True), ()
    return info, *_summarised(values, info, may_look and values.is_cpu)


@functools.cache
def _cell_dtype(dtype: str) -> torch.dtype:
    found: torch.dtype = getattr(torch, cell_type(dtype))
    return found


def _summarised(
    values: Tensor, info: TensorInfo, may_look: bool
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The cells, and the fields of `Summary` with a count of non-zeros for that of zeros."""
    cells = values.take(_positions(info.shape, values.device)).to(_cell_dtype(info.dtype))
    real = values.abs() if values.is_complex() else values
    low, high = real.aminmax()
    non_zeros = real.bool().count_nonzero()  # on floats it is six times slower after a ReLU
    if not real.is_floating_point() or (may_look and math.isfinite(high.item() - low.item())):
        return cells, (low, high, non_zeros)
    low = real.nan_to_num(math.inf, math.inf, math.inf).min()
    high = real.nan_to_num(-math.inf, -math.inf, -math.inf).max()
    is_nan, is_infinite = real.isnan(), real.isinf()
    for mask, mark in (
        (real.isneginf(), -math.inf),
        (real.isposinf(), math.inf),
        (is_nan, math.nan),
    ):
        cells = cells.masked_fill(_any_in_cell(mask, info.shape), mark)
    first = (is_nan | is_infinite).flatten().view(torch.uint8).argmax()
    return cells, (low, high, non_zeros, is_nan.count_nonzero(), is_infinite.count_nonzero(), first)


def _summary(info: TensorInfo, numbers: list[float]) -> Summary | None:
    if not numbers:
        return None
    low, high, non_zeros, *non_finite = numbers
    if low > high:  # no element is finite
        low = high = 0
    zeros = math.prod(info.shape) - int(non_zeros)
    return Summary(float(low), float(high), zeros, *map(int, non_finite))


def _starts(size: int, count: int, device: torch.device) -> Tensor:
    """The first index of each of `count` stretches of nearly equal length."""
    return torch.arange(count, device=device) * size // count


@functools.lru_cache(maxsize=256)
def _positions(shape: tuple[int, ...], device: torch.device) -> Tensor:
    (rows, columns), grid = as_matrix(shape), grid_of(shape)
    return _starts(rows, grid[0], device)[:, None] * columns + _starts(columns, grid[1], device)


def _any_in_cell(mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    mask = mask.reshape(as_matrix(shape))
    for dim, count in enumerate(grid_of(shape)):
        size = mask.shape[dim]
        stretches = mask.tensor_split([index * size // count for index in range(1, count)], dim)
        mask = torch.stack([stretch.any(dim) for stretch in stretches], dim)
    return mask
