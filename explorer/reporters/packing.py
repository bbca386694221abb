"""Makes a page's data and Plotly's script small. `view/js/unpacking.mjs` undoes it."""

from __future__ import annotations

import base64
import functools
import gzip
from typing import Any

import msgspec
import numpy as np
from plotly.offline import get_plotlyjs, get_plotlyjs_version

MAX_PLAIN_BYTES = 200_000  # less data than this stays readable in the file
MAX_EXACT_NORMS = 10_000  # a longer animation keeps only the three digits that the page shows
_RISING = ("ran", "flow_beat")  # as differences, these columns compress to almost nothing


def data_element(data: dict[str, Any]) -> str:
    """`data["views"]` are the graph's views."""
    packer = _Packer()
    views = [view | {"scene": packer.scene(view["scene"])} for view in data["views"]]
    packed = msgspec.json.encode(data | {"views": views} | packer.shared())
    if len(packed) <= MAX_PLAIN_BYTES:
        plain = msgspec.json.encode(data)
        if len(plain) <= MAX_PLAIN_BYTES:
            # With every `<` escaped, no text of the user's can end the script element.
            text = plain.decode().replace("<", "\\u003c")
            return f'<script type="application/json" id="data">{text}</script>'
    return _compressed("data", packed)


@functools.cache
def plotly_element() -> str:
    credit = f"<!-- plotly.js {get_plotlyjs_version()}, by Plotly, Inc., under the MIT license -->"
    return credit + _compressed("plotly", get_plotlyjs().encode())


def _compressed(name: str, content: bytes) -> str:
    """In Base85, which is 6% shorter than Base64. Without `<`, it cannot end its element."""
    packed = gzip.compress(content, compresslevel=8, mtime=0)
    text = base64.b85encode(packed).decode().replace("<", ".")
    return f'<script type="application/gzip" id="{name}">{text}</script>'


class _Packer:
    """Levels and iterations have much in common, but too far apart for gzip to notice."""

    def __init__(self) -> None:
        self._parts: dict[bytes, int] = {}
        self._tensors: dict[bytes, int] = {}  # the cards' figures

    def scene(self, scene: dict[str, Any]) -> dict[str, Any]:
        boxes = [box | {"card": self._card(box["card"])} for box in scene["boxes"]]
        scene = scene | {"boxes": boxes, "animation": _animation(scene["animation"])}
        return {name: self._packed(value) for name, value in scene.items()}

    def shared(self) -> dict[str, Any]:
        """What the packed scenes refer to."""
        tensors = self._packed([msgspec.json.decode(each) for each in self._tensors])
        return {"tensors": tensors, "parts": list(map(msgspec.Raw, self._parts))}

    def _card(self, card: dict[str, Any]) -> dict[str, Any]:
        if "figures" not in card:
            return card
        figures = card["figures"].items()
        return card | {"figures": [(key, _number(each, self._tensors)) for key, each in figures]}

    def _packed(self, value: Any) -> int | dict[str, Any]:
        """A part's number. A list of records is cut into columns, which name their rows."""
        if not (isinstance(value, list) and value and all(isinstance(row, dict) for row in value)):
            return _number(value, self._parts)
        columns = {}
        for name in dict.fromkeys(name for row in value for name in row):
            present = "".join("1" if name in row else "0" for row in value)
            cells = [row[name] for row in value if name in row]
            columns[name] = self._packed(present), self._packed(cells)
        return {"length": len(value), "columns": columns}


def _number(value: object, known: dict[bytes, int]) -> int:
    return known.setdefault(msgspec.json.encode(value), len(known))


def _animation(animation: dict[str, Any]) -> dict[str, Any]:
    packed = _with_differences(animation) | {"forward": _with_differences(animation["forward"])}
    for name in ("received", "flow_norm"):
        if len(animation[name]) > MAX_EXACT_NORMS:
            packed[name] = [norm and float(f"{norm:.3g}") for norm in animation[name]]
    return packed


def _with_differences(beats: dict[str, Any]) -> dict[str, Any]:
    return beats | {name: np.diff([0, *beats[name]]).tolist() for name in _RISING}
