"""Whether this server is hosted. Once it is, it stays so for everyone, until it restarts."""

from __future__ import annotations

import functools
import logging
import threading

import streamlit as st

from explorer.hosting import remote_detection, settings
from explorer.hosting.engines import Direct
from explorer.hosting.host import Host
from explorer.runner import Limits, Runner
from explorer.runner.environment import copied

_log = logging.getLogger(__name__)
_lock = threading.Lock()
_reasons: list[str] = []
_FORCED = f"{settings.FORCE} is set"


def look_at_server() -> None:
    if settings.is_forced():
        _turn_on(_FORCED)
    elif not settings.is_opted_out():
        _turn_on(remote_detection.in_settings(st.get_option))


def look_at_visitor() -> None:
    """Call it before anything else is done for a page."""
    look_at_server()
    if not settings.is_opted_out():
        _turn_on(remote_detection.in_request(st.context.headers, st.context.ip_address))


def reason() -> str | None:
    """Why the server is hosted, if it is."""
    return next(iter(_reasons), None)


def sign() -> str | None:
    """What turned hosted mode on, unless the operator did."""
    return None if reason() == _FORCED else reason()


def host() -> Host | None:
    """The first call tests the confinement, which takes seconds. Raises `SettingError`."""
    if reason() is None:
        return None
    with _lock:
        return _host()


def editing_problem() -> str | None:
    """Why visitors' own code cannot run, if it cannot."""
    found = host()
    return found.problem if found else None


def engine(for_file: bool = False) -> Direct:
    found = host()
    return found.engine if found else _local(for_file)


def _turn_on(why: str | None) -> None:
    if why and not _reasons:
        _reasons.append(why)
        _log.warning("Hosted mode is on, because %s.", why)


@functools.cache
def _host() -> Host:
    made = Host(settings.read())
    if made.problem:
        _log.warning("Editing is off, because code cannot be confined here. %s", made.problem)
    else:
        _log.warning("The confinement passed its test.")
    return made


@functools.cache
def _local(for_file: bool) -> Direct:
    """The opened file gets the environment of the command that opened it."""
    limits = Limits(values=settings.keeps_values(), full=settings.records_in_full())
    return Direct(Runner(limits, inherit_environment=(for_file and copied()) or False))
