"""Clocks and memory. Peak memory is read from /proc, so this needs Linux."""

from __future__ import annotations

import gc
import multiprocessing
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from benchmarks.workloads import Work


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def prepare() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.simplefilter("ignore")


def cpu_seconds() -> float:
    """Of this process and its descendants, which run scripts and lay graphs out."""
    own = psutil.Process()
    ended = own.cpu_times()
    alive = [child.cpu_times() for child in own.children(recursive=True)]
    children = ended.children_user + ended.children_system
    children += sum(t.user + t.system + t.children_user + t.children_system for t in alive)
    return time.process_time() + children


def best_times(rounds: int, *actions: Callable[[], object]) -> list[float]:
    """The least CPU time of each action. They take turns, so that all meet the same noise."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds):
        for action, own in zip(actions, times, strict=True):
            gc.collect()
            start = cpu_seconds()
            action()
            own.append(cpu_seconds() - start)
    return [min(own) for own in times]


def in_fresh_process(way: Callable[[Work], object], make: Callable[[int], Work], size: int) -> Cost:
    """The CPU time, and how far resident memory rose at its peak, after a warm-up of size 1."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_cost, way, make, size).result()


def _cost(way: Callable[[Work], object], make: Callable[[int], Work], size: int) -> Cost:
    prepare()
    way(make(1))
    work = make(size)
    gc.collect()
    before, start = _status("VmRSS"), time.process_time()
    way(work)
    return Cost(time.process_time() - start, _status("VmHWM") - before)


def _status(field: str) -> float:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024
