"""Keeps the warnings that torch shows, each with the user's line that led to it."""

from __future__ import annotations

import logging
import os
import re
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from explorer.capture.context import Context
from explorer.capture.observer import Observer
from explorer.capture.patches import wrap
from explorer.capture.stacks import CAPTURE, TORCH, message_of
from explorer.trace import Trace
from explorer.trace.endings import Error

MAX_WARNINGS = 20
_OF_A_FAULT = ("Using a target size", "The .grad attribute")  # that a rule may explain
_FROM_CPP = re.compile(r"\s*\(Triggered internally at .*\)\s*$", re.DOTALL)


class TorchWarnings(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._shown: dict[Error, None] = {}

    def fill(self, trace: Trace) -> None:
        trace.warnings = list(self._shown)

    def install(self) -> None:
        """The program's filters still decide what is shown, and so what we keep."""

        def capture(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)  # puts logging's function in the place of ours
            self._intercept()

        self._intercept()
        wrap(self.context.undo, (logging, "captureWarnings"), capture)

    def _intercept(self) -> None:
        show, keep = warnings.showwarning, self.context.shield.hook("warnings.warn", self._keep)

        def keep_and_show(message: Any, category: type[Warning], *rest: Any, **kw: Any) -> None:
            keep(message, category, sys._getframe(1))
            show(message, category, *rest, **kw)

        def restore() -> None:
            if warnings.showwarning is keep_and_show:
                warnings.showwarning = show

        warnings.showwarning = keep_and_show
        self.context.undo.callback(restore)

    def _keep(self, warning: Warning, category: type[Warning], frame: FrameType) -> None:
        while frame.f_back and os.path.basename(frame.f_code.co_filename).endswith("warnings.py"):
            frame = frame.f_back
        message, from_cpp = _FROM_CPP.subn("", message_of(warning))
        # A warning from C++ comes out of the frame that made the call, which is often ours.
        is_torchs = from_cpp or frame.f_code.co_filename.startswith((TORCH, CAPTURE))
        stack = self.context.stacks.all[self.context.stacks.current()]
        if is_torchs and stack and len(self._shown) < MAX_WARNINGS:
            words = " ".join(message.split())
            self._shown[Error(category.__name__, words, stack[0].file, stack[0].line)] = None
        levels = self.context.levels
        if is_torchs and levels.is_light and message.startswith(_OF_A_FAULT):
            iteration = self.context.graph.timeline.current.index
            levels.notice("warning", iteration, self.context.stacks.current())
