"""Options that the commands which run scripts share, and the limits that follow from them."""

from __future__ import annotations

import argparse
import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import psutil
from msgspec.structs import replace

from explorer.hosting import settings
from explorer.hosting.engines import Bounded, Direct
from explorer.runner import Limits, Runner
from explorer.trace.endings import StopReason
from explorer.trace.sections.ranks import MAX_RANKS

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

MEMORY_SHARE = 0.75  # of what is free, so that we stop a script before the kernel kills it
UNWATCHED_OUTPUT_KB = 100_000
RERUN_STRETCH = 3  # a rerun has to get further than the run, and its guard slows it
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

# `Error.type` of a stopped run -> what the user can do about it
ADVICE: dict[str, str] = {
    StopReason.TIME: "Only what ran before the time limit was diagnosed. `--timeout S` sets the"
    " limit, and `--timeout inf` lifts it.",
    StopReason.MEMORY: "Only what ran before the memory limit was diagnosed. `--memory GB` sets"
    " the limit.",
    StopReason.OUTPUT: "Only what ran before the output limit was diagnosed. There is no such"
    " limit on a terminal or with `--timeout inf`.",
    StopReason.TRACE: "The recording was too large to diagnose. Try a shorter sequence or `--steps"
    " 1`.",
}


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(arguments=[], nproc=None)
    parser.add_argument(
        "--hosted",
        action="store_true",
        help="confine the scripts as a hosted app does: no network, files or programs",
    )
    parser.add_argument(
        "--device",
        choices=["cpu", "cuda"],
        help="cpu hides the GPU; cuda simulates one if there is none (default: the script decides)",
    )
    parser.add_argument(
        "--steps",
        type=_steps,
        metavar="N",
        help="stop a script after this many training steps and diagnose what ran",
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        metavar="S",
        help="stop a script after this many seconds and diagnose what ran"
        f" (default: {Limits().seconds:g}, but none on a terminal, where Ctrl+C does this)",
    )
    parser.add_argument(
        "--memory",
        type=_gigabytes,
        metavar="GB",
        help="stop a script that uses more memory (default: three quarters of what is free)",
    )
    add_recording_options(parser)


def add_nproc_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nproc",
        type=_ranks,
        metavar="N",
        help="run N ranks of the script, as `torchrun --standalone --nproc-per-node N` would",
    )


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--full",
        action="store_true",
        default=settings.records_in_full(),
        help="record every iteration in full (default: routine ones are only watched, which is"
        " several times faster)",
    )
    parser.add_argument(
        "--no-values",
        dest="values",
        action="store_false",
        default=settings.keeps_values(),
        help="keep tensors' values and gradients out of traces and reports, apart from their norms",
    )


@contextlib.contextmanager
def engine(args: argparse.Namespace) -> Iterator[Direct]:
    """Sets `args.hosted` if the environment asks for hosted mode."""
    args.hosted = args.hosted or settings.is_forced()
    if args.nproc and args.hosted:
        args.error(
            "`--nproc` cannot be used in hosted mode: a confined script may neither start a"
            " process nor open a socket"
        )
    if args.nproc and sys.platform != "linux":
        args.error("`--nproc` needs Linux. Elsewhere, use `explorer.record()` under `torchrun`")
    if args.hosted:
        confined = Runner(_hosted_limits(args), confined=True, arguments=args.arguments)
        with contextlib.closing(Bounded(confined)) as bounded:
            yield bounded
    else:
        with runner(args) as plain:
            yield Direct(plain)


def _hosted_limits(args: argparse.Namespace) -> Limits:
    try:
        hosted = settings.read().limits
    except settings.SettingError as error:
        args.error(str(error))
    hosted = replace(
        hosted,
        seconds=args.timeout or hosted.seconds,
        memory_mb=math.ceil(args.memory * 1024) if args.memory else hosted.memory_mb,
        steps=args.steps,
        values=args.values,
        full=args.full,
    )
    if math.isinf(hosted.seconds):
        args.error("`--hosted` needs a finite `--timeout`")
    return hosted


def runner(args: argparse.Namespace) -> Runner:
    return Runner(limits(args), inherit_environment=True, arguments=args.arguments)


def limits(args: argparse.Namespace) -> Limits:
    """Someone at a terminal can end a run. Elsewhere an endless script must not hang a job."""
    watched = sys.stderr.isatty()
    seconds = args.timeout or (math.inf if watched else Limits().seconds)
    return Limits(
        seconds=seconds,
        memory_mb=math.ceil(args.memory * 1024 if args.memory else _free_mb() * MEMORY_SHARE),
        output_kb=math.inf if watched or seconds == math.inf else UNWATCHED_OUTPUT_KB,
        steps=args.steps,
        values=args.values,
        full=args.full,
        nproc=args.nproc,
        rerun_stretch=RERUN_STRETCH,
    )


def _free_mb() -> float:
    free = psutil.virtual_memory().available
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path(file).read_text()))
    return free / 2**20


def _positive(value: str, unit: str, most: float) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(value) <= most:
            return float(value)
    raise argparse.ArgumentTypeError(f"{value!r} is not a positive number of {unit}")


def _seconds(value: str) -> float:
    return _positive(value, "seconds", math.inf)


def _gigabytes(value: str) -> float:
    return _positive(value, "gigabytes", 2**40)


def _steps(value: str) -> int:
    if not (steps := _positive(value, "steps", 2**53)).is_integer():
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number of steps")
    return int(steps)


def _ranks(value: str) -> int:
    if not (value.isdecimal() and len(value) < 9 and 0 < int(value) <= MAX_RANKS):
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number from 1 to {MAX_RANKS}")
    return int(value)
