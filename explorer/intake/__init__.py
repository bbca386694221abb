"""Turns pasted text or a file into a `Script` that can run, or says why it cannot."""

from __future__ import annotations

import itertools
import re
import warnings
from dataclasses import replace
from pathlib import Path

from explorer.intake import names
from explorer.intake.encoding import decode, is_pythons_own
from explorer.intake.filenames import as_text, on_disk
from explorer.intake.notebook import Notebook, is_notebook
from explorer.intake.reindent import reindented
from explorer.intake.scanner import margin, statement_starts
from explorer.intake.script import RefusedError, Script
from explorer.intake.tidy import notes, tidy

__all__ = ["RefusedError", "Script", "editor_text", "from_file", "from_text", "read"]

MAX_SOURCE_BYTES = 200_000
MAX_FILE_BYTES = 50_000_000  # a notebook's outputs, which are not read, can be large


def read(name: str) -> bytes:
    try:
        with Path(on_disk(name)).open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        message = f"The file cannot be read: {error.strerror}."
        raise RefusedError(type(error).__name__, message, as_text(name)) from error


def from_file(name: str) -> Script:
    data, path, name = read(name), Path(on_disk(name)).absolute(), as_text(name)
    text, encoding = _decoded(data, name)
    script = from_text(text, name, path)
    if is_pythons_own(data, encoding):
        return script
    return replace(script, tidied=(f"The file was read as {encoding}.", *script.tidied))


def editor_text(data: bytes, name: str) -> str:
    """An uploaded file as text to edit: a notebook's code cells, or any other file's own text."""
    text = _with_plain_line_ends(_decoded(data, name)[0])
    if is_notebook(text, name):
        notebook = _notebook(text, name)
        text = notebook.joined(notebook.cells)
    _check_size(text, name)
    return text


def from_text(text: str, name: str = "script.py", path: Path | None = None) -> Script:
    newline = "\r\n" if "\r\n" in text else "\r" if "\r" in text and "\n" not in text else "\n"
    text = _with_plain_line_ends(text)
    notebook = _notebook(text, name) if is_notebook(text, name) else None
    _check_size(notebook.joined(notebook.cells) if notebook else text, name)
    if not ("".join(notebook.cells.values()) if notebook else text).strip():
        raise RefusedError("EmptyScript", "There is no code to run.", name)
    if notebook is None:
        text, kinds = tidy(text)
    else:
        cells = {number: tidy(code) for number, code in notebook.cells.items()}
        text = notebook.joined({number: code for number, (code, _) in cells.items()})
        kinds = {kind for _, found in cells.values() for kind in found}
    script = Script(name, text, path, newline, tuple(notes(kinds)), notebook=notebook)
    try:
        if kinds and not statement_starts(text.split("\n")):
            raise RefusedError("SyntaxError", "The text holds no Python code.", name, 1)
        _compile(script)
    except RefusedError as refusal:
        refusal.script = script
        raise
    return names.supplied(script)


def _decoded(data: bytes, name: str) -> tuple[str, str]:
    if len(data) > MAX_FILE_BYTES:
        message = f"The file is larger than the limit of {MAX_FILE_BYTES // 10**6} MB."
        raise RefusedError("SourceLimit", message, name)
    try:
        text, encoding = decode(data)
    except UnicodeDecodeError as error:
        message = f"The file begins as {error.encoding}, but byte {error.start} does not fit that."
        line = data[: error.start].count(b"\n") + 1
        raise RefusedError("EncodingError", f"{message} Save it as UTF-8.", name, line) from error
    if "\0" in text:
        message = "The file holds binary data, not a Python script or a notebook."
        raise RefusedError("EncodingError", message, name)
    return text, encoding


def _with_plain_line_ends(text: str) -> str:
    return re.sub(r"\r*\n|\r", "\n", text.removeprefix("\ufeff"))


def _notebook(text: str, name: str) -> Notebook:
    try:
        return Notebook.read(text)
    except ValueError as error:
        raise RefusedError("NotebookError", str(error), name) from error


def _compile(script: Script) -> None:
    name = script.name
    try:
        with warnings.catch_warnings(action="ignore"):  # the run itself prints them
            compile(script.text, "<script>", "exec", dont_inherit=True)
    except IndentationError as error:
        raise _badly_indented(script, error) from error
    except SyntaxError as error:
        raise RefusedError(type(error).__name__, error.msg, name, error.lineno) from error
    except ValueError as error:
        raise RefusedError("SyntaxError", f"The text is not Python: {error}.", name) from error
    except (RecursionError, MemoryError) as error:
        message = "The code is nested too deeply for Python to compile."
        raise RefusedError("SyntaxError", message, name) from error


def _badly_indented(script: Script, error: IndentationError) -> RefusedError:
    lines = script.text.split("\n")
    starts = statement_starts(lines)
    message = error.msg
    unopened = [
        index
        for index, following in itertools.pairwise(starts)
        if lines[index].partition("#")[0].rstrip().endswith(":")
        and len(margin(lines[following])) <= len(margin(lines[index]))
    ]
    if len(unopened) > 1 or (unopened and not any(margin(lines[index]) for index in starts)):
        message = (
            "The code has lost its indentation, so there is no telling where its blocks end."
            " Copy it again from its source, or indent it."
        )
    refusal = RefusedError(type(error).__name__, message, script.name, error.lineno)
    if script.notebook is None:
        refusal.reindented = reindented(script.text)
    return refusal


def _check_size(text: str, name: str) -> None:
    if len(text.encode(errors="replace")) > MAX_SOURCE_BYTES:
        message = f"The script is larger than the limit of {MAX_SOURCE_BYTES // 1000} kB."
        raise RefusedError("SourceLimit", message, name)
