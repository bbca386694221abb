"""The browser's code, for any page that hosts it. There is no build step."""

from __future__ import annotations

import re
from pathlib import Path

_HERE = Path(__file__).parent
_IMPORT = re.compile(r'^import \{[\w\s,]*\} from "([^"]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?!default )", re.MULTILINE)
_DOC_COMMENT = re.compile(r"^ */\*\*(?:(?!\*/).)*\*/\n", re.MULTILINE | re.DOTALL)


def read(*names: str) -> str:
    return "\n".join((_HERE / name).read_text(encoding="utf-8") for name in names)


def linked(*modules: str | Path) -> str:
    """These modules and all that they import, as the one text that a component or a report takes.

    They then share a scope. So an import names what it takes and does not rename it, and no two
    modules of one page declare the same name.
    """
    texts: dict[Path, str] = {}

    def add(path: Path) -> None:
        if path not in texts:
            text = path.read_text(encoding="utf-8")
            for imported in _IMPORT.findall(text):
                add((path.parent / imported).resolve())
            texts[path] = _DOC_COMMENT.sub("", _EXPORT.sub("", _IMPORT.sub("", text)))

    for module in modules:
        add((_HERE / module).resolve())
    return "\n".join(texts.values())


def graph_script(*more: str | Path) -> str:
    """JavaScript that defines the class `Explorer`, and then runs `more`."""
    return linked("js/explorer.mjs", *more)


def graph_style() -> str:
    return read("graph.css", "card.css")
