"""The process-wide torch settings that the runner needs."""

from __future__ import annotations

import os
import random
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy
import torch

from explorer.capture import internals
from explorer.capture.patches import wrap

SEED = 0


def has_gpu() -> bool:
    """Asking initialises the CUDA driver, after which the script's forks could not use it.

    So a fork of our own asks. NVML would be quicker, but it counts a GPU whose driver is too old
    for torch, and for a MIG device torch falls back from it to the driver.
    """
    if not torch.cuda._is_compiled() or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return False
    if sys.platform == "win32":
        return torch.cuda.is_available()
    try:
        with warnings.catch_warnings(action="ignore"):  # of a fork beside a library's threads
            pid = os.fork()
    except OSError:
        return torch.cuda.device_count() > 0  # through NVML
    if pid == 0:
        try:
            warnings.simplefilter("ignore")  # the script gets torch's warning when it asks
            os._exit(0 if torch.cuda.is_available() else 1)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def seed() -> None:
    """Give every run the same random numbers, so that a rerun can be compared with it."""
    random.seed(SEED)
    numpy.random.seed(SEED)
    torch.manual_seed(SEED)


def redirect_saves(undo: ExitStack, redirect: Callable[[Any], str]) -> None:
    """Send torch's own file writes, which bypass Python's `open`, to `redirect(path)`."""

    def save(original: Callable[..., Any], owner: Any, path: Any, **kwargs: Any) -> Any:
        return original(owner, redirect(path), **kwargs)

    wrap(undo, internals.FILE_WRITER, save)
    wrap(undo, internals.SCRIPT_WRITER, save)


def compile_without_programs() -> None:
    """Keep `torch.compile` from starting a C++ compiler, which a rerun may not do."""

    def backend(_original: Any, _wrapper: Any, graph: Any, inputs: Any, **_options: Any) -> Any:
        return internals.aot_eager(graph, inputs)

    wrap(ExitStack(), internals.INDUCTOR, backend)


def load_without_workers(on_change: Callable[[], None]) -> None:
    """Make each DataLoader load in this process."""

    def iterate(original: Callable[..., Any], loader: Any) -> Any:
        if loader.num_workers:
            loader.num_workers = loader.timeout = 0
            on_change()
        return original(loader)

    wrap(ExitStack(), (torch.utils.data.DataLoader, "__iter__"), iterate)
    wrap(ExitStack(), (torch.utils.data.DataLoader, "check_worker_number_rationality"), _nothing)


def keep_one_thread(on_request: Callable[[], None]) -> None:
    """Ignore requests for more. Torch's own pool is sized by the environment, at import."""

    def ignore(_original: Any, count: int) -> None:
        if count > 1:
            on_request()

    torch.set_num_interop_threads(1)
    for name in ("set_num_threads", "set_num_interop_threads"):
        wrap(ExitStack(), (torch, name), ignore)


def _nothing(*_: Any) -> None:
    return None


def copy_saved_tensors() -> None:
    """From now on nodes save copies, so in-place writes have their effect and raise nothing."""
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t)
    hooks.__enter__()
