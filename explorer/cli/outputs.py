"""The files that `--html` and `--save` ask for. The exports are imported late: Plotly is slow."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from explorer.cli import console
from explorer.hosting.engines import Direct
from explorer.intake.filenames import as_text, on_disk
from explorer.reporters import atomic
from explorer.runner import own_failures
from explorer.view.viewer import Viewer


def check_names(args: argparse.Namespace) -> None:
    """Refuse before the run what could not be written after it."""
    names = [*filter(None, [args.html]), *args.save]
    if not names:
        return
    from explorer.reporters import export

    for name in names:
        if not Path(name).absolute().parent.is_dir():
            args.error(f"{name} cannot be written: its folder does not exist.")
        if Path(name).suffix.lower() in (".py", ".ipynb") or as_text(name) in args.files:
            args.error(f"{name} would be overwritten. Give the output a name of its own.")
    for name in args.save:
        try:
            export.suffix_of(name)
        except export.ExportError as error:
            args.error(str(error))


def write_all(viewer: Viewer, args: argparse.Namespace, engine: Direct) -> bool:
    """With several scripts, each one's number and name go into the output's name."""
    report = viewer.report
    if not (args.html or args.save):
        return True
    if report.trace.status == "refused" or own_failures.is_own_failure(report.trace):
        return True  # an earlier report is worth more than one of nothing
    from explorer.reporters import export

    wanted = [(name, export.suffix_of(name)) for name in args.save]
    results = []
    for name, suffix in [(args.html, ".html")] * bool(args.html) + wanted:
        path = Path(name)
        if len(args.files) > 1:
            number = args.files.index(report.file) + 1
            path = path.with_stem(f"{path.stem}-{number}-{Path(on_disk(report.file)).stem}")
        content = partial(engine.call, export.content, viewer, suffix, classic=args.classic)
        results.append(write(path, content))
    return all(results)


def write(path: Path, content: Callable[[], bytes]) -> bool:
    try:
        with console.working(str(path), "Writing"):
            atomic.write(path, content())
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or str(error).rstrip(".")
        console.say(f"{path} was not written: {why}.")
        return False
    console.say(f"Wrote {path}.")
    return True
