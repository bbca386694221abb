"""Every script that we have gives the same answer whether or not its routine is watched lightly."""

import re

import pytest
from explorer import pipeline
from explorer.summary import coverage, training
from helpers import ROOT

pytestmark = pytest.mark.blind

FOLDERS = "presets", "tests/cases", "tests/blind"
SCRIPTS = [
    path
    for folder in FOLDERS
    for path in sorted((ROOT / folder).rglob("*.py"))
    if not path.name.startswith("test_")
]


def answer(report):
    """Without the measured numbers, which come from other samples."""
    findings = [
        (
            (each.rule, each.line, each.severity),
            re.sub(r"\d[\d,.]*(e[-+]\d+)?", "N", each.message),
            [(fix.outcome, fix.edits) for fix in each.fixes],
        )
        for each in report.findings
    ]
    verdict = training.verdict_on(report)
    ending = report.trace.status, report.trace.error, report.trace.progress.passes
    return findings, verdict and verdict.status, coverage.is_all_clear(report), ending


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: str(path.relative_to(ROOT)))
def test_the_answer_is_that_of_a_full_recording(path, runner, in_full, monkeypatch):
    text, went_light, run = path.read_text(encoding="utf-8"), [], runner.run

    def noting(*args):
        trace = run(*args)
        went_light.append(trace.light.iterations)
        return trace

    monkeypatch.setattr(runner, "run", noting)
    report = pipeline.check_text(text, runner)
    if not any(went_light):
        pytest.skip("no run of it was long enough")
    assert answer(report) == answer(pipeline.check_text(text, in_full))
