"""A report as the JSON that programs read."""

from __future__ import annotations

from typing import Any

import msgspec

from explorer.report import Report
from explorer.reporters import training_json
from explorer.summary import coverage
from explorer.trace.sections.ranks import Rank
from explorer.view.viewer import Viewer, opening_boxes

SCHEMA = 1


def to_dict(report: Report, viewer: Viewer | None = None) -> dict[str, Any]:
    """The object that `check --json` prints; docs/cli.md describes it."""
    trace = report.trace
    error, findings = msgspec.to_builtins(trace.error), msgspec.to_builtins(report.findings)
    warnings = msgspec.to_builtins(trace.warnings)
    ignored = msgspec.to_builtins(report.ignored)
    related = (place for finding in findings for place in finding["related"])
    for finding in findings:
        if not finding["ranks"]:
            del finding["ranks"]
    stand_ins = msgspec.to_builtins(report.stand_ins)
    left_out = stand_ins["left_out"] if stand_ins else []
    operands = msgspec.to_builtins(report.operands)
    every_operand = [*operands, *(each for finding in findings for each in finding["operands"])]
    steps = (step for operand in every_operand for step in operand["path"])
    for place in filter(None, [error, *warnings, *findings, *ignored, *related, *left_out, *steps]):
        place.update(report.file_fields(place["file"]))
    fields = {
        "schema": SCHEMA,
        "file": report.file,
        "status": trace.status,
        "device": trace.device,
        "error": error,
        "graph": {"nodes": len(trace.last_graph()), "boxes": opening_boxes(report, viewer)},
        "findings": findings,
        "all_clear": coverage.is_all_clear(report),
        "training": training_json.to_dict(report),
        "warnings": warnings,
        "remarks": list(trace.remarks),
        "tidied": list(report.tidied),
        "driver": msgspec.json.decode(msgspec.json.encode(report.driver)),
        "reindented": report.reindented,
    }
    if trace.light.iterations:
        fields["iterations"] = {"all": trace.iteration_count, "light": trace.light.iterations}
    if operands:
        fields["operands"] = operands
    if trace.ranks:
        fields["ranks"] = [_rank(each) for each in trace.ranks]
    if stand_ins:
        fields["stand_ins"] = stand_ins
    if ignored:
        fields["ignored"] = ignored
    return fields


def _rank(rank: Rank) -> dict[str, Any]:
    return {
        "rank": rank.number,
        "status": rank.status,
        "error": msgspec.to_builtins(rank.error),
        "backward_passes": rank.passes,
        "shown": rank.is_this,
    }
