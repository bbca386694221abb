"""`diff`: where the graphs of two runs part."""

from __future__ import annotations

import argparse
import json
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from explorer import pipeline
from explorer.cli import console, options, outputs
from explorer.hosting.engines import Direct, Means
from explorer.intake.filenames import as_text, on_disk
from explorer.report import Report
from explorer.reporters import saved, terminal
from explorer.runner import own_failures
from explorer.runner.job import DeviceChoice
from explorer.summary import text
from explorer.view.compare import Comparison, compare_runs
from explorer.view.viewer import Viewer


def add_parser(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "diff",
        help="compare the graphs of two scripts or saved traces",
        description="Show the first node at which two graphs part, and why where that is known.",
        epilog="Exits with 0 if they are the same, 1 if they differ, 2 if one has no graph.",
    )
    parser.add_argument("a", metavar="A", help=f"a script, or a {saved.SUFFIX} file")
    parser.add_argument("b", metavar="B", help="another")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--html", metavar="OUT", help="write both graphs and their curves as a page"
    )
    options.add_run_options(parser)
    parser.set_defaults(run=run, save=[])


def run(args: argparse.Namespace) -> int:
    args.files = [as_text(args.a), as_text(args.b)]
    outputs.check_names(args)
    try:
        with options.engine(args) as engine, console.interruptible() as stop:
            a, b = (Viewer(_report(file, args, engine, stop)) for file in args.files)
        with console.working(args.files[1], "Comparing"):
            comparison = compare_runs(a, b, tuple(args.files))
    except ValueError as error:
        console.say(str(error))
        return 2
    words = terminal.printable("\n".join(_lines(comparison)))
    print(json.dumps(_to_dict(comparison)) if args.json else words)
    if args.html:
        from explorer.reporters.html_page import comparison_page

        if not outputs.write(Path(args.html), lambda: comparison_page(comparison).encode()):
            return 2
    return int(bool(comparison.differences))


def _report(file: str, args: argparse.Namespace, engine: Direct, stop: threading.Event) -> Report:
    if file.endswith(saved.SUFFIX):
        try:
            return saved.loads(Path(on_disk(file)).read_bytes(), values=args.values)
        except (OSError, saved.UnreadableTraceError) as error:
            why = f"{error.strerror}." if isinstance(error, OSError) else error
            raise ValueError(f"{file} cannot be opened. {why}") from error
    with console.Progress(file, stop) as watch:
        report = engine.check(partial(_checked, file, args.device), watch)
    if report.trace.error and own_failures.is_own_failure(report.trace):
        raise ValueError(f"{file} was not checked. {report.trace.error.message}")
    return report


def _checked(file: str, device: DeviceChoice, means: Means) -> Report:
    return pipeline.check_file(file, means.runner, device, means.watch)


def _to_dict(comparison: Comparison) -> dict[str, Any]:
    content = comparison.to_dict()
    for difference in content["differences"]:
        for key, side in (("a", comparison.a), ("b", comparison.b)):
            if place := difference[key]:
                place.update(side.viewer.report.file_fields(place["file"]))
    return content


def _lines(comparison: Comparison) -> Iterator[str]:
    sides = {"A": comparison.a, "B": comparison.b}
    for letter, side in sides.items():
        yield f"{letter}: {side.name}. {text.summary(side.trace)}"
    yield ""
    if not comparison.differences:
        yield comparison.agreement
    for index, difference in enumerate(comparison.differences):
        first = f"First difference, in iteration {comparison.a.graph.iteration.index + 1}"
        yield f"{'Later' if index else first}: {difference.message}"
        for (letter, side), place in zip(sides.items(), (difference.a, difference.b), strict=True):
            if place is not None and place.line is not None:
                code = text.source_line(side.trace, place.file, place.line)
                yield f"  {letter} {place.file}:{place.line} | {code}"
        if difference.reason:
            yield f"  why: {difference.reason}"
    yield from (f"note: {note}" for note in comparison.notes)
