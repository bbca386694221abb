"""Runs checks on background threads, so that the page stays alive and can stop them."""

from __future__ import annotations

import itertools
import logging
import threading
import time
from dataclasses import replace
from functools import partial

from explorer.hosting.queueing import Dropped, FullError, Ticket
from explorer.hosting.workers import OverrunError
from explorer.report import DriverChoice
from explorer.runner import Watch
from explorer.trace.endings import STOPPED_BY_USER, Error, StopReason
from explorer.ui import data_files, mode, results
from explorer.ui.results import Request, Result
from explorer.ui.visitors import Visitor

KEPT_FILE_RUNS = 8
KEPT_EXAMPLES = 200
_LEFT = Error(
    StopReason.STOPPED, "The run was dropped while this page was disconnected. Press Run again."
)
_NO_EDITING = Error(
    StopReason.EDITING_OFF, "This server runs only its lessons. Press Reset to get one back."
)

_numbers = itertools.count(1)
_examples: dict[tuple[str, str | None], Result] = {}  # unedited presets, shared by all visitors
_file_runs: dict[str, Check] = {}  # the latest for each text that the opened file has had
_lock = threading.RLock()


def numbered(result: Result) -> Result:
    result.number = next(_numbers)
    return result


class Check:
    """`result` may be set before the experiments and before the fixes, and is set at the end."""

    def __init__(self, request: Request, visitor: Visitor, is_example: bool = False) -> None:
        """An example is an unedited preset, and may be answered from anyone's run of it."""
        self.watch = Watch()
        self.started = time.monotonic()
        self.result: Result | None = None
        self._news = threading.Condition()
        self._host, self._visitor = mode.host(), visitor
        self._engine = self._host.engine if self._host else mode.engine(request.path is not None)
        self.request = replace(request, path=None) if self._host else request
        if request.path is None and not is_example:
            self.request = replace(request, data_files=data_files.paths())
        is_plain = request.choice == DriverChoice() and not request.stand_ins  # both take code
        self._key = (request.text, request.device) if is_example and is_plain else None
        self._ticket = Ticket(
            visitor.name, self._run, self._on_drop, visitor.is_present, self.watch.stop
        )
        if self._recall():
            return
        if self._host is None:
            threading.Thread(target=self._run, daemon=True).start()
        elif self._host.problem and not (is_plain and visitor.is_trusted(request.text)):
            self._fail(_NO_EDITING)
        else:
            try:
                self._host.queue.submit(self._ticket)
            except FullError as error:
                self._fail(
                    Error(
                        StopReason.QUEUE_FULL, f"{error} Your code is kept: press Run in a moment."
                    )
                )

    @property
    def place(self) -> int:
        """In the queue; 0 once it has started."""
        return self._host.queue.place(self._ticket) if self._host else 0

    def has_news(self, shown: Result | None, seconds: float = 0) -> bool:
        """Whether it has another result than `shown`, or gets one within `seconds`."""
        with self._news:
            return self._news.wait_for(lambda: self.result not in (None, shown), seconds)

    def _publish(self, result: Result) -> None:
        with self._news:
            self.result = result
            self._news.notify_all()

    def _recall(self) -> bool:
        if self._key is not None and (known := _examples.get(self._key)):
            self._finish(known)
        return self.result is not None

    def _run(self) -> None:
        if self._recall():  # a class opens the same lesson all at once
            return None
        self.started = time.monotonic()
        is_crowded = self._host is not None and self._host.queue.is_crowded()
        work = partial(results.of_check, self.request, not is_crowded)
        try:
            result = self._next(self._engine.check(work, self.watch, self._hear))
        except OverrunError as error:
            return self._fail(Error(StopReason.ANALYSIS, str(error)))
        except Exception as error:  # the page must hear of it, or it would wait for ever
            logging.getLogger(__name__).exception("A check failed")
            return self._fail(Error(StopReason.INTERNAL, f"The explorer itself failed: {error!r}"))
        if self._ticket.has_left:
            return self._fail(_LEFT)
        if self._key is not None and _is_typical(result) and not self.watch.stop.is_set():
            with _lock:
                _examples[self._key] = result
                for key in list(_examples)[:-KEPT_EXAMPLES]:
                    del _examples[key]
        return self._finish(result)

    def _hear(self, early: Result) -> None:
        self._publish(self._next(early))

    def _next(self, result: Result) -> Result:
        """Numbered so that the page keeps its view, and redraws only a picture that has changed."""
        numbered(result)
        if (earlier := self.result) is not None:
            result.follows = earlier.run
            if earlier.opening == result.opening:
                result.number = earlier.number
        return result

    def _finish(self, result: Result) -> None:
        if self._host is not None and self._host.problem:
            for fix in (fix for finding in result.report.findings for fix in finding.fixes):
                self._visitor.trust(fix.edits[0].source)
        self._publish(result)

    def _on_drop(self, why: Dropped) -> None:
        self._fail(_LEFT if why == "left" else STOPPED_BY_USER)

    def _fail(self, error: Error) -> None:
        self._publish(numbered(results.of_error(self.request, error)))


def _is_typical(result: Result) -> bool:
    """Not the work of a killed child or a busy machine, which must not become everyone's."""
    trace = result.report.trace
    if trace.status not in ("finished", "raised") or "experiments-cut-short" in trace.gaps:
        return False
    is_lost = trace.error is not None and trace.error.type == StopReason.DIED
    fixes = [finding.fixes for finding in result.report.alarms]
    return not is_lost and all(each and each[0].outcome != "not-run" for each in fixes)


def of_file(request: Request, visitor: Visitor, again: bool) -> Check:
    """The file's run is real and writes its checkpoints, so reloads and tabs share the last one."""
    with _lock:
        known = _file_runs.pop(request.text, None)
        check = Check(request, visitor) if again or known is None else known
        _file_runs[request.text] = check
        for text in list(_file_runs)[:-KEPT_FILE_RUNS]:
            del _file_runs[text]
        return check
