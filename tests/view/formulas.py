"""Evaluates a card's formula from its text, without autograd."""

import math
import re

import torch
import torch.nn.functional as F

# What a right-hand side in words means. It is evaluated for the input `it`.
WORDS = {
    "g, in the shape of x": "g.reshape(it.shape)",
    "g, summed to the shape of b": "g.sum_to_size(it.shape)",
    "g, converted back; real if x is": "(g if it.is_complex() else g.real).to(it.dtype)",
    "zeros, with g added where the values came from": "put_back()",
    "g, in the old order": "put_back()",
    "g, swapped back": "put_back()",
    "g, summed over the copies": "put_back()",
    "its own part of g": "put_back()",
    "the pieces' gradients, joined again": "put_back()",
    "zeros, with g added at the indices that were chosen": "at_chosen()",
    "g, shared out by the same weights": "by_weights()",
    "g over each window's divisor, added up over the windows that hold x": "by_weights()",
    "g times the other two, summed": "by_weights()",
    "g · W, added up over the outputs that x went into": "by_weights()",
    "g · x, added up over the places where W was used": "by_weights()",
    "g, added up for each channel": "g.transpose(0, 1).flatten(1).sum(1)",
    "g, with 0 at the indices": "g.scatter(0, index, 0)",
    "g at the indices": "g.gather(0, index)",
    "in each row, the sum of its tokens' g; 0 in row padding_idx": "uses.T @ g",
    "the same, with the mean for the sum": "(uses / uses.sum(0).clamp(min=1)).T @ g",
    "g · the product of the others": "g * by_weights(torch.ones_like(g))",
    "the running sum of g, from the end": "g.flip(1).cumsum(1).flip(1)",
    "the number of elements": "x.numel()",
    "the number of elements that tie": "Σ(x == y)",
    "the number of magnitudes that tie": "Σ(abs(x) == y)",
    "x · (1 - x), but at least 1e-12": "(x * (1 - x)).clamp(min=1e-12)",
    "each class's share of the alignments": "-by_weights(torch.ones_like(g), step=1e-7)",
    "g₀ + i · g₁": "g[..., 0] + i * g[..., 1]",
    "(Re(g), Im(g))": "torch.stack([g.real, g.imag], -1)",
}
_SIGNS = (
    (r"(\S+) ([<≤]) x ([<≤]) (\S+)", r"\1 \2 x and x \3 \4"),
    (r"x < min < max", "x < min and min < max"),
    (r"(.*) and (.*)", r"(\1)&(\2)"),
    (r"(.*) or (.*)", r"torch.logical_or(\1,\2)"),
    (r"\|([^|]+)\|", r"abs(\1)"),
    ("eˣ", "exp(x)"),
    (r"\be\^", "exp"),
    ("√", "sqrt"),
    (r"\^", "**"),
    ("²", "**2"),
    ("³", "**3"),
    ("ᵀ", ".mT"),
    ("·", "*"),
    (" = ", " == "),
    ("≤", "<="),
    ("≥", ">="),
    ("≠", "!="),
    (r"(?<=[\w)]) (?=[\w(])", " @ "),  # side by side, matrices are multiplied
)


def tensor(value):
    return value if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=torch.float64)


def where(condition, one, other):
    return torch.where(torch.as_tensor(condition), tensor(one), tensor(other))


NAMES = {name: getattr(torch, name) for name in ("sin", "cos", "tanh", "exp", "clamp", "outer")}
NAMES |= {"torch": torch, "F": F, "aten": torch.ops.aten, "where": where, "i": 1j, "π": math.pi}
NAMES |= {"σ": torch.sigmoid, "sign": torch.sgn, "conj": torch.conj}
NAMES |= {"Re": torch.real, "Im": torch.imag, "inf": math.inf}
NAMES |= {"ln": lambda value: tensor(value).log(), "sqrt": lambda value: tensor(value).sqrt()}


def as_python(text):
    if text in WORDS:
        return WORDS[text]
    if cases := re.fullmatch(r"(.*?) where (.*?), else (.*)", text):
        value, condition, otherwise = map(as_python, cases.groups())
        return f"where({condition}, {value}, {otherwise})"
    for sign, python in _SIGNS:
        text = re.sub(sign, python, text)
    return text


def equations(formula, labels):
    """{name: (its right-hand side, its line)}, of the plain lines and those with these labels."""
    found = {}
    for line in formula.split("\n"):
        label, name, right = re.fullmatch(r"(?:(.*): )?(\S+) = (.*)", line).groups()
        if label in labels or (label is None and name not in found):
            found[name] = right, line
    return found


def first_output(result):
    """Pieces are joined, and indices or lengths that come with the values are dropped."""
    if isinstance(result, torch.Tensor):
        return result
    if len(result) == 2 and result[1].dtype in (torch.int64, torch.bool):
        return result[0]
    return torch.cat([piece.flatten() for piece in result])


class Evaluation(dict):
    """The values that a formula may name. It works out those that the formula defines."""

    def __init__(self, call, values, defined):
        derived = {*defined, *values.get("given", ())}
        super().__init__(NAMES | {name: values[name] for name in values.keys() - derived})
        self.call, self.defined, self.lines = call, defined, set()
        dims = values.get("dims")
        self.setdefault("Σ", lambda value: value.sum(dims, keepdim=dims is not None))
        self.setdefault("mean", lambda value: value.mean(dims, keepdim=True))
        self |= {"put_back": self._put_back, "by_weights": self._by_weights}
        self["at_chosen"] = self._at_chosen

    def __missing__(self, name):
        if name not in self.defined:
            return eval(self.get("given", {})[name], {}, self)
        right, line = self.defined[name]
        self.lines.add(line)
        return eval(as_python(right), {}, self)

    def gradient(self, name):
        self.input, self["it"] = name, self[name]
        return tensor(self[f"d{name}"])

    def _forward(self, **changed):
        return first_output(eval(self.call, dict(self) | changed))

    def _put_back(self):
        """The call, given each element's number, tells where each of its results came from."""
        it, g = self["it"], self["g"]
        numbers = torch.arange(1.0, it.numel() + 1).double().view(it.shape)
        sources = self._forward(**{self.input: numbers}).real.flatten()
        sources = torch.where(sources % 1 == 0, sources, 0).long()  # other inputs are not whole
        return g.new_zeros(it.numel() + 1).index_add(0, sources, g.flatten())[1:].view(it.shape)

    def _by_weights(self, g=None, step=1.0):
        """For a call that is linear in the input: how far each element moves each result."""
        it, g = self["it"], self["g"] if g is None else g
        steps = step * torch.eye(it.numel(), dtype=torch.float64).view(-1, *it.shape)
        moves = [self._forward(**{self.input: it + each}) - self._forward() for each in steps]
        return torch.stack([(g * move).sum() / step for move in moves]).view(it.shape)

    def _at_chosen(self):
        it, g = self["it"], self["g"]
        indices = eval(self.call, dict(self))[1]
        if it.dim() == 2:
            return torch.zeros_like(it).scatter_add(1, indices, g)
        pooled = torch.zeros_like(it).flatten(2).scatter_add(2, indices.flatten(2), g.flatten(2))
        return pooled.view(it.shape)
