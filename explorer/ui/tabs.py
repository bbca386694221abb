"""The tabs beside the editor. Only the graph and the open tab are built."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from explorer.trace import Trace
from explorer.ui import comparing, findings, graph, guesses, results, stand_ins, tab_bar, time_tab
from explorer.ui.document import Document
from explorer.ui.figures import show_figures
from explorer.ui.results import Result
from explorer.view import verdict
from explorer.view.training import HOW_TO_READ

_LINKED = "Selecting a box in the graph highlights it here, and a click here selects its box."


def show(document: Document, result: Result, shown: int, apply: findings.Apply) -> None:
    """`shown` is how many of the findings stand above the tabs."""
    report = result.report
    if report.reindented:
        guesses.indentation(report.reindented, apply)
        return
    if report.driver and report.driver.question:
        with st.container(key="plots-driver"):
            guesses.driver(report.driver, result.number, apply)
        return
    if report.stand_ins and report.trace.status == "refused":
        _stand_ins(result, apply)
        return
    more = range(shown, len(report.findings))
    tabs = tab_bar.show(
        {
            "Graph": True,
            "Time": result.has_time_steps,
            "Training": result.has_training,
            **dict.fromkeys(["Gradients", "Memory", "Compare", "Classic", "Output"], True),
            "Driver": bool(report.driver),
            "Stand-ins": bool(report.stand_ins),
            "More findings": bool(more),
        },
        count_on_last=len(more),
    )
    picture, time, training, gradients, memory, compare, classic, output, *rest = tabs
    driver, supplied, more_findings = rest
    if time.open:
        with time, _explaining():
            time_tab.show(document, result)
    if training.open:
        with training, st.container(key="plots-training"), _explaining():
            _training(document, result)
    with picture:
        if result.opening:
            graph.show(document.display)
        elif report.trace.status != "refused":
            st.info("No graph was recorded. One appears once a tensor that requires grad is used.")
    if report.driver:
        with driver, st.container(key="plots-driver"):
            guesses.driver(report.driver, result.number, apply)
    if report.stand_ins:
        with supplied:
            _stand_ins(result, apply)
    if gradients.open:
        with gradients, st.container(key="plots-gradients"), _explaining():
            figures, gaps = document.tab_cache(results.gradient_plots, result.graphs)
            show_figures(figures, "No gradient has reached a parameter.", _LINKED, *gaps)
    if memory.open:
        with memory, st.container(key="plots-memory"), _explaining():
            note = "For the iteration that the graph opens on. Parameters are left out, and memory"
            note += " that several nodes keep counts once, for the first of them."
            figures = document.tab_cache(results.memory_plots, result.graphs)
            show_figures(figures, "Nothing was saved.", note, _LINKED)
    if compare.open:
        with compare, st.container(key="plots-compare"), _explaining():
            comparing.show(document, result)
    if classic.open:
        with classic, _explaining():
            _classic(document, result)
    if output.open:
        with output:
            _output(report.trace)
    for index in more:
        with more_findings:
            findings.finding(result, index, apply)


def _training(document: Document, result: Result) -> None:
    sheet = document.tab_cache(results.training_sheet, result.graphs)
    for words in filter(None, (sheet.verdict, sheet.table)):
        st.html(words)
    show_figures(sheet.figures, "", HOW_TO_READ)


def _stand_ins(result: Result, apply: findings.Apply) -> None:
    if supplied := result.report.stand_ins:
        with st.container(key="plots-stand-ins"):
            stand_ins.panel(supplied, result.number, bool(result.request.stand_ins), apply)


@contextmanager
def _explaining() -> Iterator[None]:
    """A graph may be missing, too large for a picture, or slow to work on."""
    try:
        with st.spinner("Drawing…", show_time=True):  # it appears after half a second
            yield
    except ValueError as error:
        st.html(verdict.notice(str(error)))


def _classic(document: Document, result: Result) -> None:
    view = document.display.view
    picture = document.tab_cache(results.exported, result.graphs, ".svg", view, True)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.html('<p class="aside">The graph behind the loss, as torchviz draws it.</p>')
        size = "actual" if st.toggle("Actual size") else "fitted"
    with st.container(key="classic"):
        source = f"data:image/svg+xml;base64,{base64.b64encode(picture).decode()}"
        st.html(f'<img class="{size}" alt="The classic picture of the graph" src="{source}">')


def _output(trace: Trace) -> None:
    error = trace.traceback or (f"{trace.error.type}: {trace.error.message}" if trace.error else "")
    for title, words in (("The error", error), ("The script printed", trace.output or "(nothing)")):
        if words:
            st.caption(title)
            is_long = words.count("\n") > 10
            st.code(words, language=None, wrap_lines=True, height=240 if is_long else "content")
    if trace.remarks:
        st.text("\n".join(trace.remarks))
