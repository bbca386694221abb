"""File names that are not UTF-8. Python keeps their odd bytes in a form that no format can hold."""

from __future__ import annotations

import os
import re

_ESCAPE = re.compile(r"\\u(dc[89a-f][0-9a-f])")


def as_text(name: str) -> str:
    """As reports show it, and as Python's own tracebacks do: `caf\\udce9.py`."""
    return name.encode(errors="backslashreplace").decode()


def on_disk(name: str) -> str:
    """The way back from `as_text`."""
    if os.path.lexists(name):
        return name
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), name)
