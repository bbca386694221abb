"""Where the time of recording and diagnosing goes, and what it would be if our hooks did nothing.

`python -m benchmarks.profile` prints the profile in docs/performance.md.
"""

from __future__ import annotations

import gc
import linecache
import signal
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any

from torch.overrides import TorchFunctionMode

from benchmarks import ours, peers, workloads
from benchmarks.measure import best_times, prepare
from benchmarks.workloads import Work
from explorer.capture import internals
from explorer.capture.graph.hooks import Hooks
from explorer.capture.graph.repeats import TAME

STEPS = 1000
ROUNDS = 3
SECONDS_BETWEEN_SAMPLES = 0.0005
TORCH = "The program's own ops, and the engine with its calls of our hooks"
COLLECTOR = "The garbage collector"
# A sample belongs to the innermost frame whose file has one of these in its path.
PARTS = {
    TORCH: ("benchmarks/", "torch/autograd/", "torch/nn/"),
    "Gradient norms": ("graph/readings", "graph/norms"),
    "The rest of the backward hooks": ("graph/backward",),
    "Copying and hooking nodes": (
        *("graph/nodes", "graph/repeats", "graph/descriptions", "graph/hooks", "graph/timeline"),
    ),
    "The mode, stacks and module wrappers": (
        *("emitters/ops", "emitters/modules", "graph/modules", "capture/stacks"),
        *("capture/shield", "capture/patches"),
    ),
    "Finding NaNs in the forward pass": ("observers/finiteness", "capture/magnitudes"),
    "Events and the other observers": (
        *("emitters/data_flow", "capture/dispatch", "capture/observers/", "capture/replay/"),
    ),
    "The trace and the rules": ("graph/snapshot", "capture/recorder", "explorer/pipeline/"),
}


def shares(work: Work) -> dict[str, float]:
    """By sampling, since `cProfile` would double the cost of our many small calls."""
    seconds: Counter[str] = Counter()
    latest = 0.0

    def charge(part: str) -> None:
        nonlocal latest
        before, latest = latest, time.process_time()
        seconds[part] += latest - before  # type: ignore[assignment]

    def on_collection(*_: object) -> None:
        """A signal that comes during a collection is handled here."""

    def on_signal(_: int, frame: FrameType | None) -> None:
        is_collecting = frame is not None and frame.f_code is on_collection.__code__
        charge(COLLECTOR if is_collecting else _part_of(frame))

    signal.signal(signal.SIGALRM, on_signal)
    for _ in range(ROUNDS):
        gc.collect()
        gc.callbacks.append(on_collection)
        latest = time.process_time()
        signal.setitimer(signal.ITIMER_REAL, SECONDS_BETWEEN_SAMPLES, SECONDS_BETWEEN_SAMPLES)
        ours.diagnosed(work)
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.callbacks.remove(on_collection)
    return {part: seconds[part] / seconds.total() for part in (*PARTS, COLLECTOR)}


def _part_of(frame: FrameType | None) -> str:
    if frame is not None and frame.f_lineno == frame.f_code.co_firstlineno:
        frame = frame.f_back  # a signal waits for Python code, so the time was its caller's
    while frame is not None:
        file = frame.f_code.co_filename
        if "func(*args, **kwargs)" in linecache.getline(file, frame.f_lineno or 0):
            return TORCH
        for part, paths in PARTS.items():
            if any(path in file for path in paths):
                return part
        frame = frame.f_back
    return TORCH


class _IdleMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def idle_recorder(work: Work) -> None:
    """A mode and the fewest hooks that a recording could have, none of which do anything."""
    hooks = Hooks()
    hooks.listen(lambda _: None, lambda *_: None)
    work.model.zero_grad()
    with ExitStack() as undo:
        hooks.install(undo)
        with _IdleMode():
            loss = work.loss()
        seen: set[internals.GradFn] = {None}
        pending: list[internals.GradFn] = [loss.grad_fn]
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                hooks.add(node, type(node) is not internals.AccumulateGrad, node.name() in TAME)
                pending += [parent for parent, _ in node.next_functions]
        loss.backward()


def main() -> None:
    prepare()
    works = workloads.hand_written_cell(STEPS), workloads.two_cells(STEPS)
    ways = peers.anomaly_mode, peers.plain, idle_recorder, ours.diagnosed
    times = [best_times(ROUNDS, *(partial(way, work) for way in ways)) for work in works]
    print("| Time, against anomaly mode | A hand-written cell | Two LSTMCells |\n|---|---|---|")
    for index, name in enumerate(("Plain", "With an idle mode and idle hooks", "Ours"), 1):
        print(f"| {name} |", *(f"{each[index] / each[0]:.2f}× |" for each in times))
    found = [shares(work) for work in works]
    print("\n| Share of our time | A hand-written cell | Two LSTMCells |\n|---|---|---|")
    for part in found[0]:
        print(f"| {part} |", *(f"{each[part]:.0%} |" for each in found))


if __name__ == "__main__":
    main()
