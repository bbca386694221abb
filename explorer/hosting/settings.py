"""What an operator can set, through the environment."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from explorer.runner import HOSTED, Limits

FORCE = "EXPLORER_HOSTED"
OPT_OUT = "EXPLORER_TRUST_REMOTE_VISITORS"
NO_VALUES = "EXPLORER_NO_VALUES"
FULL = "EXPLORER_FULL"
_NO = ("", "0", "false", "no", "off")


class SettingError(ValueError):
    pass


@dataclass(frozen=True)
class Settings:
    limits: Limits
    slots: int  # checks that run side by side
    queue_length: int


def is_forced(environment: Mapping[str, str] = os.environ) -> bool:
    """A misspelt value errs on the safe side, here and in `is_opted_out`."""
    return _is_on(environment, FORCE)


def is_opted_out(environment: Mapping[str, str] = os.environ) -> bool:
    return environment.get(OPT_OUT) == "1"


def keeps_values(environment: Mapping[str, str] = os.environ) -> bool:
    return not _is_on(environment, NO_VALUES)


def records_in_full(environment: Mapping[str, str] = os.environ) -> bool:
    return _is_on(environment, FULL)


def _is_on(environment: Mapping[str, str], name: str) -> bool:
    return environment.get(name, "").strip().lower() not in _NO


def read(environment: Mapping[str, str] = os.environ) -> Settings:
    def number(name: str, default: float, least: int, most: int) -> int:
        value = environment.get(name, "").strip()
        if not value:
            return int(default)
        if not (value.isdecimal() and len(value) < 10 and least <= int(value) <= most):
            raise SettingError(f"{name} must be a whole number from {least} to {most:,}.")
        return int(value)

    limits = replace(
        HOSTED,
        seconds=number("EXPLORER_SECONDS", HOSTED.seconds, 1, 3600),
        memory_mb=number("EXPLORER_MEMORY_MB", HOSTED.memory_mb, 128, 1_000_000),
        values=keeps_values(environment),
        full=records_in_full(environment),
    )
    slots = number("EXPLORER_SLOTS", min(_cores(), 8), 1, 256)
    return Settings(limits, slots, number("EXPLORER_QUEUE", 64, 1, 10_000))


def _cores() -> int:
    """A container sees all of its machine's cores, whatever its quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1
