"""What the page shows of a run, and the functions that work it out.

In hosted mode these run in a worker, so this module imports no Streamlit, and what they take and
return can be pickled. The page itself never walks a graph or parses code.
"""

from __future__ import annotations

import functools
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from explorer import pipeline
from explorer.course import picks
from explorer.garbage import collector_paused
from explorer.hosting.engines import Means
from explorer.hosting.settings import keeps_values
from explorer.hosting.workers import OverrunError
from explorer.intake.renumber import as_one_script
from explorer.report import Driver, DriverChoice, Report
from explorer.reporters import export, saved
from explorer.runner.job import DeviceChoice
from explorer.trace import Trace, experiments
from explorer.trace.endings import Error
from explorer.ui import uploads
from explorer.view import plots, time, training, verdict
from explorer.view.folding.fold import View
from explorer.view.viewer import Viewer

MAX_FINDINGS = 50
MAX_CONTROLS = 500  # fixes, and fields of the driver's form
MAX_HOSTED_BYTES = 2_000_000  # of an opened trace's words, which the page keeps unpacked


@dataclass(frozen=True)
class Request:
    text: str
    device: DeviceChoice
    choice: DriverChoice = field(default_factory=DriverChoice)
    path: Path | None = None  # the file that the text stands for, with its folder and its modules
    # Nobody pressed Run for it, so it may touch none of the user's files, network or programs.
    is_automatic: bool = field(default=False, compare=False)
    stand_ins: str = ""  # as the visitor has edited them
    data_files: tuple[Path, ...] = ()  # uploaded, to lie beside a paste


class Graphs:
    """A whole report. Once pickled it stays packed."""

    def __init__(
        self, viewer: Viewer | None = None, packed: bytes = b"", is_concealed: bool = False
    ) -> None:
        self._viewer, self._packed, self._is_concealed = viewer, packed, is_concealed

    @property
    def viewer(self) -> Viewer:
        return self._whole.concealed if self._is_concealed else self._whole

    @property
    def _whole(self) -> Viewer:
        return self._viewer or _unpacked(self._packed)

    def concealed(self) -> Graphs:
        return Graphs(self._viewer, self._packed, is_concealed=True)

    def __reduce__(self) -> tuple[Any, ...]:
        packed = self._packed or zlib.compress(msgspec.json.encode(self._whole.report), 1)
        return Graphs, (None, packed, self._is_concealed)


@functools.lru_cache(2)
def _unpacked(packed: bytes) -> Viewer:
    return Viewer(msgspec.json.decode(zlib.decompress(packed), type=Report))


@dataclass(frozen=True)
class Wording:
    """As HTML, with the user's text escaped."""

    outcome: str
    findings: list[str]
    fixes: list[list[str]]


@dataclass(eq=False)
class Result:
    request: Request
    report: Report  # its trace has the words, and none of the graph
    graphs: Graphs
    wording: Wording
    nodes: int  # in the last graph
    opening: dict[str, Any]  # the graph component's data; empty if there is no graph
    is_final: bool = True  # false while the experiments run, or the fixes are being rerun
    has_time_steps: bool = False
    has_training: bool = False
    saved_as: str = ""  # the file's name, if it was opened and not run
    twins: list[tuple[str, str]] | None = None  # filled in when the Compare tab first opens
    concealed: Result | None = None  # filled in when it is first shown as an exercise
    number: int = 0  # tells pictures apart; `checks.numbered` sets it
    follows: int = 0  # the number of the first result of the same check, if this is a later one

    @property
    def run(self) -> int:
        """The same for every result of one check."""
        return self.follows or self.number

    @property
    def is_experimenting(self) -> bool:
        return experiments.are_running(self.report.trace)


@collector_paused()
def of_report(
    request: Request, report: Report, is_final: bool = True, earlier: Result | None = None
) -> Result:
    """The picture of an `earlier` result of the same check is used again, if it still holds."""
    viewer, trace, findings = Viewer(report), report.trace, report.findings[:MAX_FINDINGS]
    form = report.driver
    controls = sum(len(finding.fixes) for finding in findings)
    if controls + (len(form.arguments) + len(form.inputs) if form else 0) > MAX_CONTROLS:
        raise OverrunError("The report has more fixes or inputs than a page can show.")
    unfolded = next((fix for finding in findings[:1] for fix in finding.fixes), None)
    wording = Wording(
        verdict.outcome(report),
        [verdict.describe(report, index, is_final) for index in range(len(findings))],
        [[verdict.fix_html(report, fix, fix is unfolded) for fix in f.fixes] for f in findings],
    )
    words = Trace(
        status=trace.status,
        device=trace.device,
        used_cuda=trace.used_cuda,
        error=trace.error,
        traceback=trace.traceback,
        output=trace.output,
        remarks=trace.remarks,
        gaps=trace.gaps,
        warnings=trace.warnings,
    )
    light = replace(report, trace=words, findings=findings, marks=report.marks[:MAX_FINDINGS])
    graphs = Graphs(viewer)
    if earlier is not None and viewer.take_over(earlier.graphs.viewer):
        opening, nodes = earlier.opening, earlier.nodes
    else:
        opening, nodes, earlier = opening_data(graphs), len(trace.last_graph()), None
    if earlier is None or earlier.is_experimenting:
        has_time_steps = time.has_time_steps(viewer)
    else:
        has_time_steps = earlier.has_time_steps
    result = Result(request, light, graphs, wording, nodes, opening, is_final, has_time_steps)
    result.has_training = training.has_training(report)
    return result


def of_error(request: Request, error: Error) -> Result:
    result = of_report(request, Report("script.py", Trace(status="refused", error=error)))
    result.wording = Wording(verdict.notice(error.message), [], [])
    return result


def of_check(request: Request, draw_early: bool, means: Means) -> Result:
    shown: Result | None = None

    def preview(report: Report) -> None:
        nonlocal shown
        shown = of_report(request, report, is_final=False, earlier=shown)
        means.tell(shown)

    def draw(report: Report) -> None:
        if draw_early and report.alarms:
            means.watch.stage = "Drawing"
            preview(report)

    report = pipeline.check_text(
        request.text,
        means.runner,
        request.device,
        means.watch,
        draw,
        choice=request.choice,
        path=request.path,
        guarded=request.is_automatic,
        stand_ins=request.stand_ins,
        data_files=request.data_files,
        before_experiments=preview if draw_early else None,
    )
    means.watch.stage = "Drawing"
    return of_report(request, report, earlier=shown)


def of_upload(name: str, data: bytes, device: DeviceChoice, max_mb: int | None) -> Result | str:
    """A saved trace's result, or the code in any other file. `max_mb` is a hosted server's limit.

    Raises `ValueError`. For a file that a script may read, that is a `DataFileError` unless hosted.
    """
    try:
        return _opened(name, data, device, max_mb)
    except uploads.DataFileError as error:
        if max_mb is None:
            raise
        raise ValueError(f"{error} {uploads.NO_DATA_WHEN_HOSTED}") from error


def _opened(name: str, data: bytes, device: DeviceChoice, max_mb: int | None) -> Result | str:
    if not saved.is_trace(name, data):
        return uploads.code_in(name, data)
    try:
        report = as_one_script(saved.loads(data, max_mb or saved.MAX_MB, keeps_values()))
    except saved.UnreadableTraceError as error:
        if name.endswith(saved.SUFFIX):
            raise
        # Any gzip file comes here.
        raise uploads.DataFileError(f"{error} {uploads.WHAT_OPENS}") from error
    result = of_report(Request(report.trace.sources.get(report.file, ""), device), report)
    kept = result.report, result.wording, result.request.text
    if max_mb is not None and len(msgspec.json.encode(kept)) > MAX_HOSTED_BYTES:
        raise ValueError("Its code and messages are longer than this server shows.")
    result.saved_as = name
    return result


def ask_again(result: Result, form: Driver, question: str) -> None:
    result.report.driver = replace(form, question=question)
    outcome = verdict.question(result.report, question)
    result.wording = Wording(outcome, result.wording.findings, result.wording.fixes)


def concealed(result: Result, opening: dict[str, Any]) -> Result:
    """Without its findings. `opening` is from `opening_data` of its concealed graphs."""
    trace = replace(result.report.trace, remarks=[], warnings=[])
    report = replace(result.report, trace=trace, findings=[], marks=[])
    wording = Wording(verdict.surfaced(report), [], [])
    graphs = result.graphs.concealed()
    hidden = Result(result.request, report, graphs, wording, result.nodes, opening)
    hidden.number, hidden.has_time_steps = -result.number, result.has_time_steps
    hidden.has_training, hidden.follows = result.has_training, -result.follows
    return hidden


def opening_data(graphs: Graphs) -> dict[str, Any]:
    return graphs.viewer.data() if graphs.viewer.opening else {}


def judged(graphs: Graphs, view: View, pick: int | str, lines: tuple[int, ...]) -> picks.Judgement:
    """`pick` is a line, or the id of a box in the concealed graph. `lines` are the teacher's."""
    viewer = graphs.viewer
    if isinstance(pick, int):
        return picks.of_line(viewer.report, pick, lines)
    return picks.of_box(viewer, view, pick, lines)


def view_data(graphs: Graphs, view: View) -> dict[str, Any]:
    return graphs.viewer.data(view)


def time_data(graphs: Graphs) -> dict[str, Any]:
    return time.data(graphs.viewer)


def training_sheet(graphs: Graphs) -> training.Sheet:
    """Until the experiments are done, it has only the curves."""
    report = graphs.viewer.report
    return training.sheet(
        report, graphs.viewer.is_concealed or experiments.are_running(report.trace)
    )


def gradient_plots(graphs: Graphs) -> tuple[plots.Figures, list[str]]:
    """With the reasons why some curves are missing."""
    probes = graphs.viewer.report.trace.recurrence_probes
    gaps = dict.fromkeys(probe.states_omitted for probe in probes if probe.states_omitted)
    return plots.gradients(graphs.viewer), list(gaps)


def memory_plots(graphs: Graphs) -> plots.Figures:
    return plots.saved_memory(graphs.viewer)


def exported(graphs: Graphs, suffix: str, view: View, classic: bool) -> bytes:
    return export.content(graphs.viewer, suffix, view, classic)
