"""What a live model's layers take, and what its result holds, as plain data."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

import torch
from torch import Tensor, nn

_CONVOLUTIONS = (nn.modules.conv._ConvNd,)
_NORMS = {nn.BatchNorm1d: 0, nn.BatchNorm2d: 2, nn.BatchNorm3d: 3, nn.InstanceNorm2d: 2}
_LONG_LIST = 4
TENSOR_ATTRIBUTES = frozenset(dir(Tensor))
INHERITED_BY_MODULES = frozenset(dir(nn.Module()))


@dataclass(frozen=True)
class Layer:
    kind: Literal["linear", "embedding", "conv", "rnn", "cell", "attention", "weight"]
    takes: int  # features, channels, or the size of the vocabulary
    gives: int = 0
    dims: int = 0  # of a convolution
    transposed: bool = False
    batch_first: bool = True
    states: int = 0  # tensors in its state: 2 for an LSTM
    state: tuple[int, int] = (1, 0)  # layers times directions, and the hidden size


@dataclass
class Anatomy:
    layers: list[Layer] = field(default_factory=list)  # in the order of their construction
    numbers: dict[str, int] = field(default_factory=dict)  # the model's own whole attributes
    dtype: str = "float32"
    trainable: int = 0  # elements
    weights: dict[str, int] = field(default_factory=dict)  # the same, by the parameter's name
    sparse: bool = False
    rows: list[list[Layer]] = field(default_factory=list)  # each ModuleList's entries' first layers


@dataclass(frozen=True)
class Output:
    code: str  # the expression that reaches it
    shape: tuple[int, ...]
    dtype: str
    requires_grad: bool
    finite: bool
    checksum: float = 0.0  # of its values

    @property
    def is_continuous(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype


def kind_of(value: object) -> Literal["module", "model", "op", "function"] | None:
    """A Module class, a Module, a custom Function or a plain function."""
    if isinstance(value, type):
        is_op = issubclass(value, torch.autograd.Function)
        return "module" if issubclass(value, nn.Module) else "op" if is_op else None
    if isinstance(value, nn.Module):
        return "model"
    return "function" if inspect.isfunction(value) else None


def layer_of(module: nn.Module) -> Layer | None:
    """Torch lets some layers be built from a guess that is no size, such as a list."""
    layer = _layer_of(module)
    is_sized = layer and all(isinstance(each, Integral) for each in (layer.takes, layer.gives))
    return layer if is_sized and layer and layer.dims <= 3 else None


def _layer_of(module: nn.Module) -> Layer | None:
    if isinstance(module, nn.Linear):
        return Layer("linear", module.in_features, module.out_features)
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return Layer("embedding", module.num_embeddings, module.embedding_dim)
    if isinstance(module, _CONVOLUTIONS) and module.kernel_size:
        dims = len(module.kernel_size)
        return Layer("conv", module.in_channels, module.out_channels, dims, module.transposed)
    if isinstance(module, nn.RNNBase):
        directions, width = 1 + bool(module.bidirectional), module.hidden_size
        return Layer(
            "rnn",
            module.input_size,
            directions * (module.proj_size or width),
            batch_first=module.batch_first,
            states=1 + (module.mode == "LSTM"),
            state=(directions * module.num_layers, width),
        )
    if isinstance(module, nn.RNNCellBase):
        states, width = 1 + isinstance(module, nn.LSTMCell), module.hidden_size
        return Layer("cell", module.input_size, width, states=states, state=(1, width))
    if isinstance(module, nn.MultiheadAttention):
        return Layer("attention", module.embed_dim, batch_first=module.batch_first)
    if isinstance(module, nn.GroupNorm):
        return Layer("conv", module.num_channels, dims=2)
    if isinstance(module, tuple(_NORMS)):
        dims = next(dims for cls, dims in _NORMS.items() if isinstance(module, cls))
        return Layer("conv" if dims else "linear", vars(module)["num_features"], dims=dims)
    return None


def anatomy_of(model: object) -> Anatomy:
    if not isinstance(model, nn.Module):
        return Anatomy()
    found = Anatomy(numbers={k: v for k, v in vars(model).items() if type(v) is int and v > 0})
    dtypes = []
    for part in _parts(model, set()):
        if isinstance(part, nn.Module):
            found.layers += [layer] if (layer := layer_of(part)) and layer.takes else []
            if isinstance(part, nn.ModuleList):
                firsts = (
                    next(filter(None, map(layer_of, e.modules())), None)
                    for e in part
                    if e is not None
                )
                found.rows += filter(None, [[each for each in firsts if each]])
            found.sparse |= getattr(part, "sparse", False) is True
        elif not nn.parameter.is_lazy(part):
            found.layers += [Layer("weight", size) for size in part.shape if size > 1]
    for name, parameter in model.named_parameters():
        is_lazy = nn.parameter.is_lazy(parameter)
        if parameter.requires_grad:
            found.weights[name] = 1 if is_lazy else parameter.numel()
            found.trainable += found.weights[name]
        dtypes.append(_name(parameter.dtype))
    found.dtype = next((each for each in dtypes if "float" in each or "complex" in each), "float32")
    found.layers.sort(key=lambda layer: layer.kind == "weight")
    return found


def _parts(value: Any, seen: set[int]) -> list[nn.Module | Tensor]:
    """Submodules and loose weights, also those in plain lists that `modules()` misses."""
    if id(value) in seen:
        return []
    seen.add(id(value))
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, nn.Module):
        inner = [] if layer_of(value) else list(vars(value).values())
        return [value, *(part for each in inner for part in _parts(each, seen))]
    if isinstance(value, dict | list | tuple) and len(value) < 1000:
        items = value.values() if isinstance(value, dict) else value
        return [part for each in items for part in _parts(each, seen)]
    return []


def outputs_in(value: Any, code: str, depth: int = 0) -> list[Output]:
    if isinstance(value, Tensor):
        if value.layout != torch.strided:
            return outputs_in(value.to_dense(), f"{code}.to_dense()")
        finite = bool(value.isfinite().all())
        total = complex(value.detach().sum().item())
        checksum = math.hypot(total.real, total.imag)
        shape, dtype = tuple(value.shape), _name(value.dtype)
        found = Output(code, shape, dtype, value.requires_grad, finite, checksum)
        return [found] if value.numel() else []
    if isinstance(value, torch.distributions.Distribution):
        return outputs_in(value.log_prob(value.sample()), f"{code}.log_prob({code}.sample())")
    if depth == 0 and (isinstance(value, float) or hasattr(value, "__array__")):
        return outputs_in(torch.as_tensor(value), f"torch.as_tensor({code})")
    parts: list[tuple[Any, str]] = []
    if isinstance(value, list | tuple):
        if len(value) > _LONG_LIST and all(isinstance(each, Tensor) for each in value):
            joined = torch.cat([each.flatten() for each in value])
            return outputs_in(joined, f"torch.cat([each.flatten() for each in {code}])")
        parts = [(each, f"{code}[{index}]") for index, each in enumerate(value)]
    elif isinstance(value, Mapping):
        parts = [(v, f"{code}[{k!r}]") for k, v in value.items() if type(k) in (str, int)]
    elif hasattr(value, "__dict__") and not callable(value):
        parts = [(v, f"{code}.{k}") for k, v in vars(value).items() if k.isidentifier()]
    if depth == 0 and parts and all(isinstance(each, float) for each, _ in parts):  # metrics
        return [x for each, path in parts[:64] for x in outputs_in(each, path)]
    return [x for each, path in parts[:64] if depth < 4 for x in outputs_in(each, path, depth + 1)]


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
