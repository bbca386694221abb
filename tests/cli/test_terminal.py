"""What someone at a terminal sees, and what their Ctrl+C does."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import ROOT, line_of
from projects import MENDED_NET, NET, files, train

pty = pytest.importorskip("pty")
PATIENCE = 120  # seconds of silence after which a test gives up


class Terminal:
    def __init__(self, *words, stdout=None, **variables):
        self._ours, theirs = pty.openpty()
        inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "explorer", "check", *words],
            stdout=stdout or theirs,
            stderr=theirs,
            env=inherited | {"PYTHONPATH": str(ROOT), "TERM": "xterm"} | variables,
        )
        os.close(theirs)
        self._seen = b""

    def read(self, until=None):
        with contextlib.suppress(OSError):  # the other end has closed
            while until is None or until.encode() not in self._seen:
                assert select.select([self._ours], [], [], PATIENCE)[0]
                if not (chunk := os.read(self._ours, 65536)):
                    break
                self._seen += chunk
        assert until is None or until.encode() in self._seen
        return self._seen.decode(errors="replace")

    def close(self):
        self.process.kill()
        self.process.communicate()
        os.close(self._ours)


def screen(written):
    """The lines that are left, after each carriage return has had its effect."""
    lines = []
    for line in re.sub(r"\x1b\[[\d;]*m", "", written).split("\n"):
        shown = ""
        for stroke in line.split("\r"):
            shown = stroke + shown[len(stroke) :]
        lines.append(shown.rstrip())
    return lines


def test_progress_gives_way_to_the_output_and_a_coloured_report(project):
    project(files(train(before="print('loading 1%\\rloading done')")))
    with contextlib.closing(Terminal("train.py", "--html", "out.html")) as terminal:
        written = terminal.read()
    lines = screen(written)
    assert "train.py: Starting Python" in written
    assert "out.html: Writing (" in written
    assert lines[-2:] == ["Wrote out.html.", ""]
    assert lines[:2] == ["loading done", ""]
    assert lines[2].startswith(f"models/net.py:{line_of(NET)}: error: `gate += 1`")
    assert f">    {line_of(NET)} |     gate += 1  # cause" in lines
    assert "\x1b[32m    +        gate = gate + 1  # cause\x1b[0m" in written


def test_ctrl_c_diagnoses_what_ran_and_skips_the_other_files(project):
    script = train(during="if step == 5: print('under way')", steps="itertools.count()")
    script = script.replace("    optimizer.zero_grad()\n", "").replace("0.01", "1e-6")
    folder = project(files(script, MENDED_NET))
    words = "--json", "--fix", "train.py", "train.py"
    with contextlib.closing(Terminal(*words, stdout=subprocess.PIPE, NO_COLOR="1")) as terminal:
        terminal.read(until="under way")
        terminal.read(until="Running (step")
        terminal.process.send_signal(signal.SIGINT)
        assert "\x1b" not in terminal.read()
        stopped, skipped = map(json.loads, terminal.process.stdout)
    assert (stopped["status"], stopped["findings"][0]["rule"]) == ("stopped", "step-order")
    assert skipped["status"] == "refused"
    assert (folder / "train.py").read_text() == script


def test_a_second_ctrl_c_quits_and_leaves_no_process(project):
    script = """
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(f"pid {os.getpid()} waits")
        time.sleep(999)
    """
    project({"deaf.py": script})
    with contextlib.closing(Terminal("deaf.py")) as terminal:
        pid = int(re.search(r"pid (\d+)", terminal.read(until="waits"))[1])
        terminal.process.send_signal(signal.SIGINT)
        terminal.read(until="Ctrl+C again quits")
        terminal.process.send_signal(signal.SIGINT)
        assert "Traceback" not in terminal.read()
        assert terminal.process.wait() == 130
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(("no_colour", "coloured"), [("", True), ("1", False)])
def test_no_color_wins(project, cli, monkeypatch, no_colour, coloured):
    project(files())
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("NO_COLOR", no_colour)
    assert ("\x1b[" in cli("check", "train.py").out) == coloured


def test_the_users_text_cannot_drive_the_terminal(project, cli):
    title = "\x1b]0;title\x07"
    project({f"a{title}.py": f"print({title!r})\nraise ValueError({title!r})  # {title}\n"})
    done = cli("check", f"a{title}.py")
    assert not {"\x1b", "\x07"} & set(done.out + done.err)
    assert done.err.strip() == r"\x1b]0;title\x07"
    assert r"ValueError: \x1b]0;title\x07" in done.out
