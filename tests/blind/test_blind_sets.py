"""Whole training runs, written with no sight of the rules. `make test-blind` runs them."""

import json
from pathlib import Path

import pytest
from explorer import pipeline

pytestmark = pytest.mark.blind

HERE = Path(__file__).parent
FAULTY = sorted(HERE.rglob("broken.py"))
CORRECT = sorted([*HERE.rglob("fixed.py"), *HERE.rglob("healthy.py")])
UNSOLVED = {
    "errors-1/click-predictor",
    "errors-2/phoneme-tagger",
    "errors-2/robust-digit-trainer",
    "errors-2/spring-constant",
    "errors-3/event-anchors",
    "errors-3/federated-client",
    "errors-3/shelf-detector",
    "learning/cattle-reid",
    "learning/finch-calls",
    "learning/glyph-generator",
    "learning/rust-patches",
    "learning/sport-clips",
    "learning/thermal-deblur",
}


def name_of(path):
    return f"{path.relative_to(HERE).parts[0]}/{path.parent.name}"


def checked(path, runner):
    return pipeline.check_text(path.read_text(encoding="utf-8"), runner)


@pytest.mark.parametrize("path", FAULTY, ids=name_of)
def test_the_first_alarm_is_on_a_cause_line(path, runner):
    case = json.loads(path.with_name("case.json").read_text(encoding="utf-8"))
    lines = [finding.line for finding in checked(path, runner).alarms]
    is_found = bool(lines) and lines[0] in case["cause_lines"]
    assert is_found == (name_of(path) not in UNSOLVED), lines


@pytest.mark.parametrize("path", CORRECT, ids=name_of)
def test_a_correct_script_raises_no_alarm(path, runner):
    report = checked(path, runner)
    assert (report.trace.status, report.alarms) == ("finished", [])
