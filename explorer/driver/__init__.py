"""Writes the training loop that a bare module lacks.

`child` and what it imports run the user's code, and so only ever load in a child process.
"""

from __future__ import annotations

import ast
import re
import threading
import time
from dataclasses import replace

import msgspec

from explorer.driver import repeats
from explorer.driver.guess import ANSWER_MARK, Answer, Request
from explorer.intake import Script
from explorer.intake.scanner import parse
from explorer.report import DriverChoice
from explorer.runner import Rerun, Runner, Watch
from explorer.trace import Trace
from explorer.trace.endings import Error, StopReason

SEARCH_SECONDS = 50.0  # a backstop: the search ends when its trials are used up
_SHARE_OF_LIMIT = 0.83  # of a run's time; the rest is for writing the answer
ADVICE = "Add lines that train the model, and they will run for real."
OVERRUN_SECONDS = 20.0  # for the script itself, and for a last trial that is slow to end
DTYPES = (
    "float32",
    "float64",
    "float16",
    "bfloat16",
    "complex64",
    "complex128",
    "int64",
    "int32",
    "bool",
)


def may_need_one(script: Script, trace: Trace) -> bool:
    """Whether a script ended with no backward pass, and no graph but a constructor's."""
    if trace.status != "finished" or trace.progress.passes or trace.failures:
        return False
    if trace.is_partial:  # it may well have trained, where we could not see
        return False
    stacks = (trace.stacks[node.stack] for node in trace.nodes.values() if node.leaf is None)
    if not all(any(frame.function == "__init__" for frame in stack) for stack in stacks):
        return False
    text = script.own_text
    tree, defining = parse(text), ast.FunctionDef | ast.Import | ast.ImportFrom | ast.Assign
    only_defines = tree is not None and all(isinstance(each, defining) for each in tree.body)
    return bool(re.search(r"\bnn\b|def forward\b", text) or (only_defines and "def " in text))


def objection(choice: DriverChoice) -> str | None:
    """What is wrong with the user's settings, before any of them is written into code."""
    expressions = {**choice.arguments, **{x.name: x.code for x in choice.inputs if x.shape is None}}
    for name, code in expressions.items():
        tree = parse(f"f({code}, 0)") if "\n" not in code and parse(code.strip()) else None
        call = getattr(tree.body[0], "value", None) if tree and len(tree.body) == 1 else None
        if not isinstance(call, ast.Call) or len(call.args) != 2 or code.strip().startswith("*"):
            return f"The value of `{name}` must be one Python expression, such as `16` or `[8, 8]`."
    for each in choice.inputs:
        if each.dtype not in DTYPES:
            return f"The dtype of `{each.name}` must be one of {', '.join(DTYPES)}."
        if not all(type(size) is int and size > 0 for size in each.shape or ()):
            return f"The shape of `{each.name}` must be positive whole numbers."
    return None


def find(script: Script, runner: Runner, watch: Watch, choice: DriverChoice) -> Answer | Error:
    """Try guesses in one child, guarded like a rerun. An Error says why it gave no answer."""
    seconds = min(SEARCH_SECONDS, runner.limits.seconds * _SHARE_OF_LIMIT)
    request = msgspec.json.encode(Request(script.text, choice, seconds, runner.limits.memory_mb))
    text = f"__import__('explorer.driver.child').driver.child.main(globals(), {request!r})\n"
    watch.stage = "Writing a driver"
    limited = Watch(stop=Deadline(watch.stop, seconds + OVERRUN_SECONDS), created=watch.created)
    trace = runner.run(replace(script, text=text), "cpu", limited, Rerun({}, 10**9))
    if found := re.search(f"{ANSWER_MARK}([0-9a-f]+)", trace.output):
        return _answer(found[1])
    error = trace.error
    if error is None:  # the script calls `exit()`, so no line after it would run
        return Answer()
    if error.type == StopReason.STOPPED and not watch.stop.is_set():
        error = Error(StopReason.TIME, "the trial runs took too long")
    if error.type == StopReason.STOPPED:
        return Error(error.type, error.message)
    if error.type == StopReason.BLOCKED:
        return Error("NoDriver", repeats.blocked(error, "The search for a driver", ADVICE).message)
    why = error.message.rstrip(".")
    if trace.status == "raised":
        why = f"on a second run, the script stopped with {error.type}: {why}"
    return _no_driver(why)


def _answer(encoded: str) -> Answer | Error:
    """The script shares its output with the search, so this may be anything."""
    try:
        return msgspec.json.decode(bytes.fromhex(encoded), type=Answer)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return _no_driver("the trial runs gave no readable answer")


def _no_driver(why: str) -> Error:
    return Error("NoDriver", f"No driver could be tried ({why}). Add lines that train the model.")


class Deadline(threading.Event):
    """Is set when the user's event is, or when the time is up."""

    def __init__(self, users: threading.Event, seconds: float) -> None:
        super().__init__()
        self._users, self._end = users, time.monotonic() + seconds

    def is_set(self) -> bool:
        return self._users.is_set() or time.monotonic() > self._end
