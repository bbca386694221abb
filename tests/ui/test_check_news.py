"""A poll of the page waits for a check's result, and no longer."""

import threading
from types import SimpleNamespace

from explorer.trace.endings import STOPPED_BY_USER
from explorer.ui import checks, results
from explorer.ui.visitors import Visitor


def test_a_result_ends_the_wait(monkeypatch):
    request, may_end = results.Request("pass", "cpu"), threading.Event()
    result = results.of_error(request, STOPPED_BY_USER)
    engine = SimpleNamespace(check=lambda *_: may_end.wait() and result)
    monkeypatch.setattr(checks.mode, "engine", lambda _: engine)
    check = checks.Check(request, Visitor(), is_example=True)
    assert not check.has_news(None, 0.01)
    threading.Timer(0.01, may_end.set).start()
    assert check.has_news(None, threading.TIMEOUT_MAX)
    assert not check.has_news(result)
