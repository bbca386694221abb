"""`check`: runs scripts and reports on them."""

from __future__ import annotations

import argparse
import json
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from explorer import pipeline
from explorer.cli import console, fixing, options, outputs
from explorer.hosting.engines import Direct, Means
from explorer.hosting.workers import OverrunError, WorkerDiedError
from explorer.intake.filenames import as_text
from explorer.report import Report
from explorer.reporters import github, json_line, terminal
from explorer.rules.selection import Selection
from explorer.runner import own_failures, selftest
from explorer.runner.job import DeviceChoice
from explorer.trace import Trace
from explorer.trace.endings import Error, Status, StopReason
from explorer.view.viewer import Viewer

Show = Callable[[Viewer], str | dict[str, Any]]


def add_parser(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "check",
        help="run scripts and diagnose them",
        usage="%(prog)s [options] FILE... [-- ARGUMENT...]",
        description="Run each script, name the cause of its fault, and try fixes for it."
        " What follows `--` is passed to the script.",
        epilog="Exits with 2 if a file was refused or could not be written, or the explorer itself"
        " failed; 1 if a script raised or has a fault; else 0.",
    )
    parser.add_argument("files", nargs="*", metavar="FILE", help="a Python script")
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--json",
        action="store_const",
        const="json",
        dest="format",
        help="print one JSON object for each file",
    )
    form.add_argument(
        "--format",
        choices=["text", "json", "github"],
        help="`github` prints annotations for a pull request (default: text)",
    )
    parser.add_argument("--fix", action="store_true", help="write verified fixes to the files")
    parser.add_argument(
        "--stand-ins",
        action="store_const",
        const="",
        help="make up the data, settings, model or calls that incomplete code lacks",
    )
    parser.add_argument("--html", metavar="OUT", help="write a report that works offline")
    parser.add_argument(
        "--save",
        action="append",
        default=[],
        metavar="OUT",
        help="write a .trace for the app, or the graph as .svg, .png or .dot; may be repeated",
    )
    parser.add_argument("--classic", action="store_true", help="draw pictures as torchviz does")
    for flag, effect in (("--select", "report only"), ("--ignore", "leave out")):
        parser.add_argument(
            flag,
            action="append",
            metavar="RULES",
            help=f"{effect} the findings of these rules, separated by commas",
        )
    options.add_run_options(parser)
    options.add_nproc_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if not args.files:  # `check -- -odd-name.py`
        args.files, args.arguments = args.arguments, []
    if not args.files:
        args.error("the following arguments are required: FILE")
    args.files = [as_text(file) for file in args.files]
    args.format = args.format or "text"
    outputs.check_names(args)
    try:
        args.selection = Selection.of(args.select, args.ignore)
    except ValueError as error:
        args.error(str(error))
    with options.engine(args) as engine, console.interruptible() as stop:
        problem = selftest.problem(engine.runner) if args.hosted else None
        return max([_check(file, args, engine, stop, problem) for file in args.files])


@dataclass
class _Checked:
    viewer: Viewer  # `--json` and the files share its opening view
    shown: str | dict[str, Any]  # for the terminal, or for `--json`
    plan: fixing.Plan | None = None


def _work(
    file: str,
    device: DeviceChoice,
    selection: Selection,
    stand_ins: str | None,
    fixer: fixing.Fixer | None,
    show: Show,
    means: Means,
) -> _Checked:
    report = pipeline.check_file(
        file, means.runner, device, means.watch, selection=selection, stand_ins=stand_ins
    )
    plan = fixer.plan(report, means.runner, device, means.watch) if fixer else None
    viewer = Viewer(report)
    return _Checked(viewer, show(viewer), plan)


def _show(form: str, colour: bool, hosted: bool, viewer: Viewer) -> str | dict[str, Any]:
    report = viewer.report
    _advise(report, hosted)
    if form == "json":
        return json_line.to_dict(report, viewer)
    if form == "github":
        return github.render(report)
    return terminal.render(report, colour)


def _check(
    file: str, args: argparse.Namespace, engine: Direct, stop: threading.Event, problem: str | None
) -> int:
    fixer = fixing.Fixer(file, args.selection) if args.fix else None
    show = partial(_show, args.format, console.wants_colour(sys.stdout), args.hosted)

    def undone(status: Status, kind: str, message: str) -> _Checked:
        viewer = Viewer(Report(file, Trace(status=status, error=Error(kind, message))))
        return _Checked(viewer, show(viewer), fixing.Plan(left="The file was not checked."))

    with console.Progress(file, stop) as watch:
        if problem is not None:
            message = f"Code cannot be confined here. {problem}"
            done = undone("refused", StopReason.NOT_CONFINED, message)
        elif stop.is_set():
            done = undone(
                "refused", StopReason.STOPPED, "You stopped the check before it reached this file."
            )
        else:
            try:
                work = partial(
                    _work, file, args.device, args.selection, args.stand_ins, fixer, show
                )
                done = engine.check(work, watch)
            except WorkerDiedError as error:
                done = undone("stopped", StopReason.INTERNAL, str(error))
            except OverrunError as error:
                done = undone("stopped", StopReason.ANALYSIS, str(error))
            except Exception as error:
                why = own_failures.of_exception(error)
                done = undone("stopped", why.type, why.message)
    if isinstance(done.shown, str) and done.shown:
        print(done.shown, flush=True)

    code = exit_code(done.viewer.report)
    extra: dict[str, list[str]] = {"written": []} if fixer else {}
    try:
        if fixer is not None and done.plan is not None:
            result = fixer.write(done.plan)
            extra, code = {"written": result.written}, 2 if result.failed else code
            stream = sys.stdout if args.format == "text" else sys.stderr
            print(result.render(console.wants_colour(stream)), file=stream, flush=True)
        if not outputs.write_all(done.viewer, args, engine):
            code = 2
    except BrokenPipeError:
        raise
    except Exception as error:  # the report still stands, and so do the files that are left
        console.say(own_failures.of_exception(error).message)
        code = 2
    if isinstance(done.shown, dict):
        print(json.dumps(done.shown | extra), flush=True)
    return code


def exit_code(report: Report) -> int:
    trace = report.trace
    if trace.status == "refused" or trace.failed_rules or own_failures.is_own_failure(trace):
        return 2
    return int(trace.status == "raised" or bool(report.alarms))


def _advise(report: Report, hosted: bool) -> None:
    trace = report.trace
    if report.stand_ins_may_help:
        trace.remarks.append("With `--stand-ins`, what the code lacks is made up, so that it runs.")
    if trace.status != "stopped" or trace.error is None:
        return
    if not hosted and (advice := options.ADVICE.get(trace.error.type)):
        trace.remarks.append(advice)
    elif trace.error.type == StopReason.STOPPED and any(
        finding.fixes for finding in report.findings
    ):
        trace.remarks.append("Fixes are not rerun after Ctrl+C. With `--steps N` they are.")
