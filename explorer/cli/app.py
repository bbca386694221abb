"""`app`, the default command: starts Streamlit on the page."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from explorer.cli.options import Commands, add_recording_options
from explorer.hosting.settings import FULL, NO_VALUES
from explorer.runner import launch
from explorer.runner.environment import with_copy

OPEN = "EXPLORER_OPEN"  # the page reads the file that this variable names
# Until Streamlit has loaded and takes Ctrl+C itself, Python would answer it with a traceback.
_QUIET_CTRL_C = "import os, signal; signal.signal(signal.SIGINT, lambda *_: os._exit(130))"

_PACKAGE = Path(__file__).parents[1]
# A wheel keeps app.py, presets/ and .streamlit/ in a folder of their own. Streamlit puts the
# app's folder on the import path, where our `trace` package would hide Python's.
HOME = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "app",
        help="open the app in a browser (the default)",
        description="Serve the app to this machine only, and open it in a browser.",
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help="a script to open")
    parser.add_argument(
        "--port", type=port, metavar="N", help="(default: the first free one from 8501 on)"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    add_recording_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    environment = {name: value for name, value in os.environ.items() if name != OPEN}
    if args.file is not None:
        environment = with_copy(environment) | {OPEN: os.path.abspath(args.file)}
        try:
            Path(args.file).open("rb").close()
        except OSError as error:
            hint = (
                "" if Path(args.file).suffix else " `autograd-explorer --help` lists the commands."
            )
            args.error(f"{args.file} cannot be read: {error.strerror}.{hint}")
    if not args.values:
        environment[NO_VALUES] = "1"
    if args.full:
        environment[FULL] = "1"

    server: dict[str, Any] = {"port": args.port} if args.port else {}
    server |= {"headless": True} if args.no_browser else {}
    return start("streamlit", {"server": server}, environment)


def start(module: str, overrides: Mapping[str, Any], environment: Mapping[str, str]) -> int:
    """Become Streamlit, with our configuration file and `overrides` to its tables."""
    tables = tomllib.loads((HOME / ".streamlit/config.toml").read_text(encoding="utf-8"))
    tables |= {name: tables.get(name, {}) | table for name, table in overrides.items()}
    # -P: a file in the user's folder must not stand in for a module that Streamlit imports.
    code = f"sys.path.append(sys.argv.pop(1)); runpy.run_module({module!r}, run_name='__main__')"
    command = [sys.executable, "-P", "-c", f"{_QUIET_CTRL_C}; import runpy, sys; {code}"]
    command += [launch.ROOT, "run", str(HOME / "app.py"), *_flags(tables)]
    if sys.platform != "win32":  # there `exec` would give the prompt back at once
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)


def _flags(settings: dict[str, Any], prefix: str = "--") -> Iterator[str]:
    """Flags outrank the user's own Streamlit settings, which might listen on every interface."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flags(value, f"{prefix}{name}.")
        else:
            for each in value if isinstance(value, list) else [value]:
                yield f"{prefix}{name}={each}"


def port(value: str) -> int:
    if not (value.isdecimal() and 0 < int(value) < 2**16):
        raise argparse.ArgumentTypeError(f"{value!r} is not a port from 1 to 65535")
    return int(value)
