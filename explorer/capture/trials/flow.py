"""Watches a trial's torch calls: what they cost, and which inputs reach the one that fails."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "bmm"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell"}
_FACTORINGS, _FACTORING = {"linalg_qr", "linalg_svd", "svd"}, 3
_NOTHING: frozenset[str] = frozenset()


class Flow(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls = 0
        self.elements = 0  # that the calls made. Views are free
        self.products = 0  # of matrices' elements
        self.resampled = 0  # elements that pooling read or upsampling made, both of which are slow
        self.max_elements = math.inf  # training would keep them, so a call that makes more is ended
        self.refused: list[Tensor] = []  # the operands of the last call, if it raised
        self.read: set[str] = set()  # the inputs that reached any call
        self.key: str | None = None  # the name that it looked up in a tensor
        # By a tensor's id. An entry may outlive its tensor, so this only guides a search.
        self._origins: dict[int, frozenset[str]] = {}

    def follow(self, inputs: Mapping[str, Any]) -> None:
        for name, value in inputs.items():
            for path, tensor in _named_tensors(name, value):
                self._origins[id(tensor)] = frozenset([path])

    def origins(self, tensors: list[Tensor]) -> frozenset[str]:
        return _NOTHING.union(*[self._origins.get(id(each), _NOTHING) for each in tensors])

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "size", "dim"):
            return func(*args, **(kwargs or {}))
        self.calls += 1
        operands = self.refused = _tensors([*args, *(kwargs or {}).values()])
        if name in ("__getitem__", "__contains__") and isinstance(args[1], str):
            self.key = args[1]
        result = func(*args, **(kwargs or {}))
        self.refused, self.key = [], None
        origins = self.origins(operands)
        self.read |= origins
        for made in _tensors([result]):
            self._origins[id(made)] = origins
            if type(made) is Tensor and made._base is None and id(made) not in map(id, operands):
                self.elements += made.numel()
                if name in _PRODUCTS and not operands[0].is_nested:
                    self.products += made.numel() * operands[0].shape[-1]
        if "pool" in name and operands:
            self.resampled += operands[0].numel()
        elif name == "interpolate":
            self.resampled += result.numel()
        elif name in _FACTORINGS:
            self.products += _FACTORING * operands[0].numel() * min(operands[0].shape[-2:])
        elif name in _RECURRENT and operands[0].dim() > 1:
            weights = sum(each.numel() for each in operands if isinstance(each, Parameter))
            self.products += operands[0].shape[:-1].numel() * weights
        if self.elements > self.max_elements:
            raise MemoryError
        return result


def _tensors(values: list[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif type(value) in (list, tuple):
            found += [each for each in value[:64] if isinstance(each, Tensor)]
    return found


def _named_tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif type(value) is list:
        for index, each in enumerate(value):
            yield from _named_tensors(f"{name}[{index}]", each)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _named_tensors(f"{name}[{key!r}]", each)
    elif isinstance(value, SimpleNamespace):
        for key, each in vars(value).items():
            yield from _named_tensors(f"{name}.{key}", each)
