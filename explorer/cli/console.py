"""Standard error while scripts run: their output, a line of progress below it, and Ctrl+C."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import signal
import sys
import threading
import time
import unicodedata
from collections.abc import Iterator
from typing import TextIO

from explorer.reporters import terminal
from explorer.runner import Watch

REDRAW_SECONDS = 0.1
MAX_UNFINISHED = 10_000  # characters held back while a line has no end
# Colours, and the moves that progress bars make. Any other control code is shown as text.
_DECORATION = re.compile(r"\x1b\[(?:[\d;]*m|\d*[AK]|\?25[hl])")


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    if sys.platform == "win32" and not {"WT_SESSION", "TERM"} & os.environ.keys():
        return False  # the old console would print the codes
    return stream.isatty() and os.environ.get("TERM") != "dumb"


@contextlib.contextmanager
def interruptible() -> Iterator[threading.Event]:
    """The first Ctrl+C sets the event, and the second raises `KeyboardInterrupt`."""
    stop = threading.Event()

    def on_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop.set()

    earlier = {
        signal.SIGINT: signal.signal(signal.SIGINT, on_interrupt),
        # Leaving by an exception ends the children and removes their folders.
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number)),
    }
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Progress:
    """A context manager that gives the `Watch` for one file. It writes no escape codes."""

    def __init__(self, file: str, stop: threading.Event) -> None:
        self._file = os.path.basename(file)
        self._watch = Watch(stop=stop, on_output=self._on_output)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""  # the script's last line, such as a progress bar
        self._printed = False
        self._drawn = 0  # the width of the progress line
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._done = threading.Event()

    def __enter__(self) -> Watch:
        if sys.stderr.isatty():
            threading.Thread(target=self._keep_drawing, daemon=True).start()
        return self._watch

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._done.set()
            last = _visible(self._unfinished)
            self._write_lines([last, ""] if last else [""] * self._printed)

    def _on_output(self, chunk: bytes) -> None:
        with self._lock:
            *lines, rest = (self._unfinished + self._decoder.decode(chunk)).split("\n")
            rest = rest[max(rest.rstrip("\r").rfind("\r"), 0) :]
            if len(rest) > MAX_UNFINISHED:
                lines, rest = [*lines, rest], ""
            self._unfinished = rest
            if lines and not self._done.is_set():
                self._printed = True
                self._write_lines([_visible(line) for line in lines])

    def _write_lines(self, lines: list[str]) -> None:
        erase = f"\r{self._fitted('')}\r" if self._drawn else ""
        self._drawn = 0
        _write(erase + "".join(f"{line}\n" for line in lines))

    def _keep_drawing(self) -> None:
        while not self._done.wait(REDRAW_SECONDS):
            with self._lock:
                if not self._done.is_set():
                    _write(f"\r{self._fitted(terminal.printable(self._status()))}")

    def _status(self) -> str:
        watch, seconds = self._watch, f"{time.monotonic() - self._started:.0f} s"
        if watch.stop.is_set():
            return "Stopping to diagnose what ran. Ctrl+C again quits."
        step = f"step {watch.iteration + 1:,}, " if watch.nodes else ""
        if watch.stage != "Running":
            return f"{self._file}: {watch.stage} ({step}{seconds})"
        if bar := _visible(self._unfinished).strip():
            return f"[{step}{seconds}] {bar}"
        return f"{self._file}: Running ({step}{seconds}). Ctrl+C stops and diagnoses."

    def _fitted(self, line: str) -> str:
        """Cut to the terminal's width, and padded to cover what is there, an echoed ^C too."""
        try:
            room = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 3
        except OSError:
            room = 77
        kept, width = "", 0
        for character in line.replace("\n", " ").expandtabs():
            needed = 2 if unicodedata.east_asian_width(character) in "WF" else 1
            if width + needed > room:
                break
            kept, width = kept + character, width + needed
        padding = min(self._drawn, room) - width + 2 * self._watch.stop.is_set()
        self._drawn = width
        return kept + " " * padding


@contextlib.contextmanager
def working(file: str, stage: str) -> Iterator[None]:
    """A line of progress for work of our own, which runs no script."""
    with Progress(file, threading.Event()) as watch:
        watch.stage = stage
        yield


def _visible(line: str) -> str:
    """What a terminal would be left showing of a line that was redrawn."""
    return terminal.printable(_DECORATION.sub("", line).rstrip("\r").rpartition("\r")[2])


def say(message: str) -> None:
    _write(f"{terminal.printable(message)}\n")


def _write(words: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # nobody is reading; the check goes on
        sys.stderr.write(words)
        sys.stderr.flush()
