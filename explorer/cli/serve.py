"""`serve`: starts the app in hosted mode, for other machines to visit."""

from __future__ import annotations

import argparse
import os
import re
import socket
from pathlib import Path

import psutil

from explorer.cli import app
from explorer.cli.options import Commands, add_recording_options
from explorer.hosting import remote_detection, settings

HOSTS = "EXPLORER_ALLOWED_HOSTS"
LESSONS = "EXPLORER_LESSONS"
_LOOPBACK = ["localhost", "127.0.0.1"]  # health checks, and a proxy that rewrites Host
_EVERYWHERE = ("0.0.0.0", "::")
_HOST = re.compile(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*", re.ASCII)


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "serve",
        help="host the app for a class, with visitors' code confined",
        description="Serve the app in hosted mode: visitors' code is confined, and runs in turn.",
    )
    parser.add_argument(
        "--address", default="0.0.0.0", help="to listen on (default: every interface)"
    )
    parser.add_argument("--port", type=app.port, default=8501, metavar="N", help="(default: 8501)")
    parser.add_argument(
        "--allowed-hosts",
        default=os.environ.get(HOSTS, ""),
        metavar="NAMES",
        help="the names in visitors' address bars, separated by commas"
        f" (default: ${HOSTS}, or else this machine's name and addresses)",
    )
    parser.add_argument("--lessons", metavar="FOLDER", help="more lessons, one script each")
    add_recording_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    try:
        settings.read()
    except settings.SettingError as error:
        args.error(str(error))
    hosts = args.allowed_hosts.replace(",", " ").split() or _own_names(args.address)
    for name in hosts:
        if not _HOST.fullmatch(name):
            args.error(f"{name} is not a host name. Give one like class.example.org, with no port.")
    # Each rerun of a page is a new thread, and glibc would keep a heap for many of them.
    environment = {"MALLOC_ARENA_MAX": "2", **os.environ, settings.FORCE: "1"}
    if not args.values:
        environment[settings.NO_VALUES] = "1"
    if args.full:
        environment[settings.FULL] = "1"
    if args.lessons is not None:
        if not Path(args.lessons).is_dir():
            args.error(f"{args.lessons} is not a folder.")
        environment[LESSONS] = os.path.abspath(args.lessons)

    named = [name for name in hosts if "*" not in name]
    overrides = {
        "server": {
            "address": args.address,
            "port": args.port,
            "headless": True,
            "allowedHosts": list(dict.fromkeys(hosts + _LOOPBACK)),
            "corsAllowedOrigins": [f"http://{name}" for name in named],  # only the name counts
            "maxUploadSize": 5,
            "maxWidgetStateSize": 5,
            "websocketPingInterval": 20,  # finds a closed laptop, and keeps proxies from hanging up
        },
        "client": {"showErrorDetails": "none"},
        "logger": {"hideWelcomeMessage": True},  # it asks an outside service for our address
    }
    print(f"Listening on {args.address}, port {args.port}, for {', '.join(hosts)}.", flush=True)
    return app.start("explorer.ui", overrides, environment)


def _own_names(address: str) -> list[str]:
    if remote_detection.is_local(address):
        return _LOOPBACK
    cards = (each for card in psutil.net_if_addrs().values() for each in card)
    own = [each.address for each in cards if each.family == socket.AF_INET]
    names = [socket.gethostname(), *(own if address in _EVERYWHERE else [address])]
    return [name for name in names if _HOST.fullmatch(name)]
