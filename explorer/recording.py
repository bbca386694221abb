"""`explorer.record()`: the recorder, in the caller's own process."""

from __future__ import annotations

import os
import sys
from html import escape
from numbers import Integral
from types import TracebackType
from typing import Any

from explorer import pipeline
from explorer.capture.light.levels import Plan
from explorer.capture.recorder import Recorder
from explorer.capture.stacks import user_frames
from explorer.report import Finding, Report
from explorer.reporters import json_line
from explorer.reporters.terminal import render
from explorer.rules.selection import RuleNames, Selection
from explorer.runner import probing
from explorer.summary import light
from explorer.trace.endings import Error, StopReason


class Run:
    """A recording. Its results are there once it has ended, even by an exception."""

    def __init__(
        self,
        *,
        select: RuleNames | None = None,
        ignore: RuleNames | None = None,
        values: bool = True,
        steps: int | None = None,
        light: bool = False,
    ) -> None:
        if steps is not None and not (isinstance(steps, Integral) and steps > 0):
            raise ValueError(f"`steps` must be a whole number above 0, or None, not {steps!r}.")
        self._values = values
        self._steps = steps
        self._light = light
        self._selection = Selection.of(select, ignore)
        self._recorder: Recorder | None = None
        self._report: Report | None = None
        self._file = ""
        self._variables: dict[str, Any] = {}
        self._is_open = False

    def __enter__(self) -> Run:
        recorder = Recorder(
            on_progress=self._end_after_steps, values=self._values, plan=Plan(self._light)
        )
        recorder.__enter__()
        self._recorder, self._report, self._is_open = recorder, None, True
        stack = recorder.stacks.all[recorder.stacks.current()]
        self._file = stack[0].file if stack else "<unknown>"
        frame = next(user_frames(), None)
        self._variables = frame.f_globals if frame else {}
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        tb: TracebackType | None,
    ) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is None:
            return
        if self._is_open:
            recorder.__exit__(kind, error, tb)
            self._conclude(recorder)
        else:  # whatever came after the last step was not recorded
            recorder.__exit__(None, None, None)
        if error is not None and in_notebook():  # the cell's last line will not be reached
            sys.modules["IPython.display"].display(self)

    def _end_after_steps(self) -> None:
        recorder = self._recorder
        if recorder and self._is_open and self._steps and recorder.training_steps >= self._steps:
            message = f"The recording ended after {recorder.extent}, and the program carried on."
            self._conclude(recorder, Error(StopReason.STEPS, message))
            recorder.leave_early()

    def _conclude(self, recorder: Recorder, stop: Error | None = None) -> None:
        variables, self._variables, self._is_open = self._variables, {}, False
        recorder.conclude(variables, probing.guarded)
        trace = recorder.trace()
        if stop is not None:
            trace.status, trace.error = "stopped", stop
        if light.needs_closer_look(trace):
            advice = "Without `light=True` it records every iteration."
            light.left_open(trace, "`record()` does not rerun your code.", advice)
        if self._file == "<unknown>":  # opened by a library, such as pytest
            self._file = next(iter(trace.sources), self._file)
        self._report = pipeline.report_without_reruns(self._file, trace, self._selection)

    @property
    def findings(self) -> list[Finding]:
        """What went wrong or is worth knowing, the root cause first."""
        return self._finished().findings

    def to_dict(self) -> dict[str, Any]:
        """The same object as a line of `check --json`."""
        return json_line.to_dict(self._finished())

    def save(self, path: str | os.PathLike[str], *, classic: bool = False) -> None:
        """Write the report (`.html`), the trace (`.trace`) or the graph (`.svg`, `.png`, `.dot`).

        With `classic`, a picture looks like torchviz's.
        """
        from explorer.reporters import export  # Plotly takes a while to import

        export.save(self._finished(), path, classic)

    def __str__(self) -> str:
        return render(self._report) if self._report else "A recording that has not ended."

    def _repr_html_(self) -> str | None:
        """For notebooks. The frame keeps the page's styles and scripts apart from theirs."""
        if self._report is None:
            return None
        from explorer.reporters import html_page
        from explorer.view.viewer import Viewer

        page = escape(html_page.report_page(Viewer(self._report), brief=True))
        height = 740 + 130 * min(len(self._report.findings), 2)
        size = f"width: 100%; height: {height}px; border: 0"
        frame = f'title="Autograd Explorer" sandbox="allow-scripts" style="{size}"'
        return f'<iframe {frame} srcdoc="{page}"></iframe>'

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _finished(self) -> Report:
        if self._report is None:
            raise RuntimeError("The results are ready after the `with explorer.record()` block.")
        return self._report


def report_of(run: Run) -> Report:
    """For our integrations. `Report` is no part of the public API."""
    return run._finished()


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython and "IPython.display" in sys.modules else None
    return hasattr(shell, "kernel")


def record(
    *,
    select: RuleNames | None = None,
    ignore: RuleNames | None = None,
    values: bool = True,
    steps: int | None = None,
    light: bool = False,
) -> Run:
    """Record the autograd work done inside a `with` block.

    An exception passes through unchanged. Nothing is simulated or rerun, so every fix has the
    outcome `not-run`. Only one recording can be open in a process at a time.

    `select` lists the only rules whose findings are wanted, and `ignore` those that are not.
    With `values=False`, what is saved or shown holds no element of any tensor.
    With `steps`, the recording ends after that many training steps, and the block carries on.
    With `light`, the routine iterations of a long run are only watched. A small model then runs
    several times faster, but a fault that first shows in one of them is reported without its cause.
    """
    return Run(select=select, ignore=ignore, values=values, steps=steps, light=light)
