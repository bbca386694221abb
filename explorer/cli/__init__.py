"""The command line's entry point. It imports the rest only once Ctrl+C is taken care of."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    # There is nothing to tidy up yet, and an import may turn `KeyboardInterrupt` into anything.
    usual = signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    try:
        from explorer.cli import commands

        signal.signal(signal.SIGINT, usual)
        return commands.run(argv)
    except KeyboardInterrupt:
        return INTERRUPTED
