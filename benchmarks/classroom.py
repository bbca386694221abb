"""A class on one hosted server, over loopback, beside two students whose scripts run wild."""

from __future__ import annotations

import asyncio
import contextlib
import re
import statistics
import time
from dataclasses import dataclass, field
from functools import partial

import psutil

from benchmarks.server import serving
from benchmarks.visitor import Visitor, visiting
from explorer.hosting.engines import Bounded
from explorer.runner import HOSTED, Runner, Watch
from explorer.ui import presets, results

STUDENTS, RUNS, CLASSES = 30, 5, 5
PRESET = "gru-inplace"
CLASS_SECONDS = 600  # a run that has not come back by then is lost
WILD = {
    "time": "while True:\n    pass\n",
    "memory": "import torch\nkept = []\nwhile True:\n    kept.append(torch.ones(10**7))\n",
}
_MARK = re.compile(r"mark-[\w-]+")


@dataclass
class Figures:
    lone: float = 0  # seconds from Ctrl+Enter to the whole page, with nobody else there
    bare: float = 0  # the same check with no page and no polling
    waits: list[list[float]] = field(default_factory=list)  # for each class, of the sound runs
    wild: dict[str, int] = field(default_factory=lambda: dict.fromkeys(WILD, 0))
    megabytes: list[float] = field(default_factory=list)  # after each class


def measure() -> Figures:
    figures = Figures(bare=_bare_seconds())
    with serving("explorer", "serve", "--address=127.0.0.1", "--port") as (port, process):
        asyncio.run(_alone(port, figures))
        for number in range(CLASSES):
            asyncio.run(_one_class(port, number, figures))
            family = [process, *process.children(recursive=True)]
            figures.megabytes.append(sum(map(_megabytes, family)))
    return figures


def _edited(mark: str) -> str:
    return presets.load()[PRESET].text.replace("import torch\n", f"import torch\nprint({mark!r})\n")


def _bare_seconds() -> float:
    times = []
    with contextlib.closing(Bounded(Runner(HOSTED, confined=True))) as engine:
        for run in range(1 + RUNS):
            request, started = results.Request(_edited(f"mark-{run}"), "cpu"), time.monotonic()
            engine.check(partial(results.of_check, request, False), Watch())
            times.append(time.monotonic() - started)
    return statistics.median(times[1:])


async def _timed(visitor: Visitor, mark: str) -> float | None:
    """None unless the page shows this run's own output, and a verified fix."""
    started = time.monotonic()
    page = await visitor.run(_edited(mark))
    is_sound = _MARK.findall(page.printed) == [mark] and "✓ verified" in page.html
    return time.monotonic() - started if is_sound else None


async def _alone(port: int, figures: Figures) -> None:
    async with visiting(port, f"preset={PRESET}") as visitor:
        await visitor.open()
        times = [await _timed(visitor, f"mark-alone-{run}") for run in range(1 + RUNS)]
    figures.lone = statistics.median(filter(None, times[1:]))


async def _one_class(port: int, number: int, figures: Figures) -> None:
    waits: list[float] = []
    bell = asyncio.Barrier(STUDENTS + len(WILD))

    async def student(seat: int) -> None:
        async with visiting(port, f"preset={PRESET}") as visitor:
            await visitor.open()
            await bell.wait()
            for run in range(RUNS):
                if wait := await _timed(visitor, f"mark-{number}-{seat}-{run}"):
                    waits.append(wait)

    async def wild(limit: str) -> None:
        async with visiting(port, f"preset={presets.OWN}") as visitor:
            await visitor.open()
            await bell.wait()
            while True:  # until the class ends
                page = await visitor.run(WILD[limit])
                figures.wild[limit] += "Stopped" in page.html or "memory" in page.printed

    others = [asyncio.create_task(wild(limit)) for limit in WILD]
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(CLASS_SECONDS):
            await asyncio.gather(*map(student, range(STUDENTS)))
    for task in others:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
    figures.waits.append(waits)
    await asyncio.sleep(8)  # the server notices that they have left


def _megabytes(process: psutil.Process) -> float:
    try:
        return process.memory_full_info().pss / 2**20
    except psutil.Error:
        return 0
