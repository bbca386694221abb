"""Where in the user's code we are."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType, TracebackType

import torch

from explorer.capture import internals
from explorer.capture.installed import is_installed
from explorer.trace.graph import Frame, Stack

MAX_TRACEBACK = 20_000
MAX_MESSAGE = 4000
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_NOT_USERS = tuple(
    os.path.realpath(folder) + os.sep for folder in (_PACKAGE, sysconfig.get_path("stdlib"))
)
_ASYNCIO = os.path.join(os.path.dirname(os.__file__), "asyncio", "")
CAPTURE = os.path.dirname(__file__) + os.sep
TORCH = os.path.dirname(torch.__file__) + os.sep
_GENERATED = ("<frozen", "<eval_with_key", "<torch_package")
_Position = tuple[int | None, int | None, int | None, int | None]  # as `co_positions` gives it


@functools.cache
def is_users(filename: str) -> bool:
    """Whether a file is the user's own, not a library's."""
    if filename.startswith("<"):
        return not filename.startswith(_GENERATED)
    if filename.startswith((TORCH, _PACKAGE + os.sep)):  # resolving a path is slow in a rerun
        return False
    path = os.path.realpath(filename)
    return not (path.startswith(_NOT_USERS) or is_installed(path))


def is_torchs(function: object) -> bool:
    """A custom operator is an object, and would run the user's code."""
    if isinstance(function, FunctionType):
        return function.__code__.co_filename.startswith(TORCH)
    return type(function).__module__ == "builtins"


def user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


@functools.cache
def _is_librarys(filename: str) -> bool:
    """Whether a file belongs to an installed library other than torch and this one."""
    if filename.startswith(("<", TORCH, _PACKAGE + os.sep)):
        return False
    return is_installed(os.path.realpath(filename))


def _library_frames() -> Iterator[FrameType]:
    """The frames of such libraries that are further in than any of the user's, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame.f_code.co_filename):
        if _is_librarys(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def library_frame() -> Frame | None:
    for frame in _library_frames():
        code = frame.f_code
        line = frame.f_lineno or code.co_firstlineno
        return Frame(code.co_filename, code.co_name, line, line)
    return None


def message_of(error: BaseException) -> str:
    try:
        return str(error)[:MAX_MESSAGE].encode(errors="backslashreplace").decode()
    except Exception:
        return "(its message cannot be printed)"


class Stacks:
    """Gives each distinct stack a number, and keeps the text of the files in them."""

    def __init__(self, names: dict[str, str]) -> None:
        self.all: list[Stack] = []
        self.sources: dict[str, str] = {}
        self.saw_compiled_code = False
        # A frame that is running, and the number of its stack. A walk need go no further.
        self.anchor: tuple[FrameType | None, int] = None, -1
        self._is_users: dict[str, bool] = {}
        self._names = dict(names)  # path -> the name that reports use
        self._scripts = set(names.values())
        self._folder = os.path.join(os.getcwd(), "")  # the program may leave it
        self._numbers: dict[tuple[int, ...], int] = {}
        self._frames: dict[tuple[int, int], Frame] = {}
        # By the id of a code object, which is kept so that its id is not reused.
        self._positions: dict[int, tuple[CodeType, list[_Position]]] = {}
        self._waiting: tuple[int, Stack] | None = None  # a thread that is in the engine
        self._numbers_below: dict[int, dict[tuple[int, ...], int]] = {}
        self._enters_library: dict[int, bool] = {}

    def current(self, own_frames: int = 0) -> int:
        """A frequent caller says how many frames of ours to skip, since visiting one is slow."""
        key: tuple[int, ...] = ()
        frame: FrameType | None = sys._getframe(1 + own_frames)
        known = self._is_users  # this runs for every call, and a dict is the fastest cache
        anchor, outer = self.anchor
        while frame is not None:
            if frame is anchor:
                if not key:
                    return outer
                key += (outer,)
                break
            code = frame.f_code
            try:
                if known[code.co_filename]:
                    key += (id(code), frame.f_lasti)
                frame = frame.f_back
            except KeyError:
                known[code.co_filename] = is_users(code.co_filename)
        number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = self._find_or_add()
        return number

    def _find_or_add(self) -> int:
        """By all of the frames, since the same stack may be met with another anchor."""
        places: list[tuple[CodeType, int]] = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            code = frame.f_code
            if is_users(code.co_filename):
                places.append((code, frame.f_lasti))
            elif (code.co_filename, code.co_name) == internals.COMPILED_CALL:
                self.saw_compiled_code = True
            frame = frame.f_back
        key = tuple([part for code, offset in places for part in (id(code), offset)])
        if key not in self._numbers:
            stack = tuple([self._frame(*place) for place in places])
            if self._waiting and self._waiting[0] != threading.get_ident():
                stack += self._waiting[1]
            self._numbers[key] = len(self.all)
            self.all.append(stack)
        return self._numbers[key]

    def with_library(self, stack: int) -> Hashable:
        """The current stack, together with the way through any library that it has entered."""
        if not self._enters_library.get(stack, True):
            return stack
        way = [(id(frame.f_code), frame.f_lasti) for frame in _library_frames()]
        self._enters_library[stack] = bool(way)
        return (stack, *way) if way else stack

    @contextmanager
    def shared_with_engine(self) -> Iterator[None]:
        """On a GPU, backward runs on a thread of its own. Its stacks continue the caller's."""
        here, before = self.current(), (self._waiting, self._numbers)
        if self._waiting is None:
            self._waiting = threading.get_ident(), self.all[here]
            if here not in self._numbers_below:
                own = [key for key, number in self._numbers.items() if number == here]
                self._numbers_below[here] = dict.fromkeys([*own, ()], here)
            self._numbers = self._numbers_below[here]
        try:
            yield
        finally:
            self._waiting, self._numbers = before

    def of_traceback(self, tb: TracebackType | None) -> Stack:
        frames = []
        while tb is not None:
            if is_users(tb.tb_frame.f_code.co_filename):
                frames.append(self._frame(tb.tb_frame.f_code, tb.tb_lasti))
            tb = tb.tb_next
        return tuple(reversed(frames))

    def format(self, error: BaseException) -> str:
        """The traceback that Python would print, had we not been there."""
        summary = traceback.TracebackException.from_exception(error)
        pending = [summary]
        while pending:
            each = pending.pop()
            pending += [other for other in (each.__cause__, each.__context__) if other]
            frames = list(itertools.dropwhile(_starts_the_script, each.stack))
            # A Python function of torch's is entered twice: before our mode and from it.
            handed = {i for i, frame in enumerate(frames) if frame.name == "handle_torch_function"}
            each.stack[:] = [
                frame
                for i, frame in enumerate(frames)
                if not frame.filename.startswith(_PACKAGE + os.sep)
                and handed.isdisjoint({i, i + 1})
            ]
        text = "".join(summary.format())[-MAX_TRACEBACK:]
        for path, name in self._names.items():
            text = text.replace(f'File "{path}"', f'File "{name}"')
        return text.encode(errors="backslashreplace").decode()

    def file_of(self, cls: type) -> str:
        """The user's file that defines a class, or "" for a library's class."""
        for member in vars(cls).values():
            code = getattr(getattr(member, "__func__", member), "__code__", None)
            if code is not None and is_users(code.co_filename):
                return self._name(code.co_filename)
        return ""

    def definition(self, code: CodeType) -> Frame:
        """The line on which a function or a lambda of the user's begins."""
        line = code.co_firstlineno
        return Frame(self._name(code.co_filename), code.co_name, line, line)

    def place(self, frame: Frame) -> str:
        """For a sentence. "line 12" is the script's, and is renumbered for the user."""
        if frame.file in self._scripts:
            return f"line {frame.line}"
        return f"{frame.file}:{frame.line}"

    def text_from(self, frame: Frame) -> str:
        """The rest of the line on which a frame's expression starts."""
        lines = self.sources.get(frame.file, "").split("\n")
        if frame.column < 0 or not 0 < frame.line <= len(lines):
            return ""
        return lines[frame.line - 1].encode()[frame.column :].decode(errors="replace")

    def _name(self, path: str) -> str:
        name = self._names.get(path)
        if name is None:
            name = self._cell_name(path) or path.removeprefix(self._folder)
            name = self._names[path] = name.encode(errors="backslashreplace").decode()
        if name not in self.sources and (lines := linecache.getlines(path)):
            self.sources[name] = "".join(lines)
        return name

    def _cell_name(self, path: str) -> str | None:
        """What IPython's tracebacks call the code, such as `Cell In[3]`, if it is a cell's."""
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        describe = getattr(getattr(shell, "compile", None), "format_code_name", None)
        words = describe(path) if describe else None
        if not words:
            return None
        name = " ".join(words)
        # A magic such as `%%capture` runs its body as another cell with the same number.
        taken = sum(each.startswith(name) for each in self._names.values())
        return f"{name} ({taken + 1})" if taken else name

    def _frame(self, code: CodeType, offset: int) -> Frame:
        known = self._frames.get((id(code), offset))
        if known is None:
            if id(code) not in self._positions:
                self._positions[id(code)] = code, list(code.co_positions())
            line, end_line, column, end_column = self._positions[id(code)][1][max(offset, 0) // 2]
            line = line or code.co_firstlineno
            columns = (-1, -1) if column is None or end_column is None else (column, end_column)
            file = self._name(code.co_filename)
            known = Frame(file, code.co_name, line, end_line or line, *columns)
            self._frames[id(code), offset] = known
        return known


def called_by_user(through: str = CAPTURE) -> bool:
    """Whether the call being recorded was made by the user's code itself, or `through` a file."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith((CAPTURE, through)):
        frame = frame.f_back
    return frame is not None and is_users(frame.f_code.co_filename)


def _starts_the_script(frame: traceback.FrameSummary) -> bool:
    """Ours, or of the event loop in which we run a top-level `await`."""
    return frame.filename.startswith((_PACKAGE + os.sep, _ASYNCIO))
