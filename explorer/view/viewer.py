"""A report's graphs: the way in for the page, the exports and the plots."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from explorer.garbage import collector_paused
from explorer.report import Report
from explorer.trace.graph import Iteration
from explorer.trace.sections.influence import Influence
from explorer.view import scene
from explorer.view.concealing import without_findings
from explorer.view.folding import focus
from explorer.view.folding.fold import Folder, View
from explorer.view.folding.overlay import Overlay
from explorer.view.folding.plans import Plan
from explorer.view.folding.structure import Structure
from explorer.view.folding.unrolled import Unrolled
from explorer.view.opening import Opening, opening_view
from explorer.view.scene import Scene
from explorer.view.scene.boxes import PREDICTED
from explorer.view.scene.layout import lay_out_to_fit
from explorer.view.scene.upright import upright_places

OPENING = View()


class Viewer:
    """Keeps the structure of each iteration that has been looked at."""

    def __init__(self, report: Report, is_concealed: bool = False) -> None:
        self.report, self.is_concealed = report, is_concealed
        self.iterations = focus.iterations(report.trace)
        self.opening = focus.opening_iteration(report)
        self._structures: dict[int, Structure] = {}
        self._openings: dict[int, Opening] = {}

    def __getstate__(self) -> dict[str, Any]:
        """To and from a worker it goes without its structures, which are as large as the trace."""
        return vars(self) | {"_structures": {}, "_openings": {}}

    @cached_property
    def concealed(self) -> Viewer:
        """For an exercise. It opens on the same iteration, but at the loss."""
        viewer = Viewer(without_findings(self.report), is_concealed=True)
        same = (i for i in viewer.iterations if self.opening and i.index == self.opening.index)
        viewer.opening = next(same, viewer.opening)
        return viewer

    def take_over(self, earlier: Viewer) -> bool:
        """Keep the work done for an earlier report of the run, if this one would look the same."""
        if _as_drawn(self.report) != _as_drawn(earlier.report):
            return False
        self._structures, self._openings = dict(earlier._structures), dict(earlier._openings)
        return True

    def structure(self, index: int | None = None) -> Structure:
        """That of the opening iteration, unless `index` names another that was kept."""
        iteration = next((each for each in self.iterations if each.index == index), self.opening)
        if iteration is None:
            raise ValueError("No graph was recorded.")
        if iteration.index not in self._structures:
            self._structures[iteration.index] = Structure(Unrolled(self.report.trace, iteration))
        return self._structures[iteration.index]

    def overlay(self, view: View = OPENING) -> Overlay:
        if view.level is not None:
            return self._folded(view, Plan(view.level))
        # The plan is settled on the untouched view, so that it stays when the user opens a group.
        opening = self._opening(view)
        return self._folded(view, opening.plan) if view.opened else opening.overlay

    def scene(self, view: View = OPENING) -> Scene:
        overlay = self.overlay(view)
        if view.level is None and not view.opened:
            return scene.complete(copy.copy(self._opening(view).scene), self.report, overlay)
        drawn = scene.measured(self.report, self.structure(view.iteration), overlay)
        layout = None
        if view.level is None:
            layout = lay_out_to_fit(scene.diagram_of(drawn), self._opening(view).scene.direction)
        return scene.complete(scene.place(drawn, layout), self.report, overlay)

    @collector_paused()
    def data(self, view: View = OPENING) -> dict[str, Any]:
        """What the graph component's `update` takes."""
        drawn = self.scene(view)
        return {
            "scene": msgspec.to_builtins(drawn, str_keys=True),
            "upright": msgspec.to_builtins(upright_places(drawn)),
            "view": msgspec.to_builtins(view),
            "iterations": [(each.index, self._label(each)) for each in self.iterations],
        }

    def _focus(self, view: View) -> focus.Focus:
        graph = self.structure(view.iteration).graph
        wanted = focus.neutral(graph) if self.is_concealed else focus.focus_of(self.report, graph)
        if view.reveal in graph.position:
            wanted.centre = graph.position[view.reveal]
            wanted.featured.insert(0, wanted.centre)
        return wanted

    def _folded(self, view: View, plan: Plan) -> Overlay:
        structure, wanted = self.structure(view.iteration), self._focus(view)
        folded = Folder(structure, wanted, view, plan).fold(structure.top)
        return Overlay(structure.graph, folded, wanted, view)

    def _opening(self, view: View) -> Opening:
        """The last one is kept for each iteration, since finding it takes several layouts."""
        structure, wanted = self.structure(view.iteration), self._focus(view)
        index = structure.graph.iteration.index
        if index not in self._openings or self._openings[index].overlay.focus != wanted:
            self._openings[index] = opening_view(self.report, structure, wanted)
        return self._openings[index]

    def _label(self, iteration: Iteration) -> str:
        name = f"Iteration {iteration.index + 1}"
        failures = [f for f in self.report.trace.failures if f.iteration == iteration.index]
        if any(failure.fatal and not failure.predicted for failure in failures):
            return f"{name} (failed)"
        if any(failure.predicted for failure in failures):
            return f"{name} ({PREDICTED})"
        return name if iteration.passes else f"{name} (forward only)"


def _as_drawn(report: Report) -> tuple[object, ...]:
    """Without what reruns and experiments add, none of which a scene reads."""
    findings = [replace(each, fixes=[], why_no_fix="") for each in report.findings]
    trace = replace(report.trace, remarks=[], gaps=set(), failed_rules=set())
    trace.function_probes, trace.recurrence_probes, trace.influence = [], [], Influence()
    return report.file, findings, report.marks, trace


def opening_boxes(report: Report, viewer: Viewer | None = None) -> int:
    """Give the report's `viewer` if it will draw too, so that the view is found once."""
    viewer = viewer or Viewer(report)
    return len(viewer.overlay().boxes) if viewer.opening else 0
