"""In Chromium: how fast a large open graph is drawn, and how soon after Run the app has one."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Iterator
from typing import NamedTuple

from playwright.sync_api import Page, sync_playwright

from benchmarks.server import serving
from explorer.report import Report
from explorer.reporters.html_page import report_page
from explorer.view.viewer import Viewer

_FRAMES_A_SECOND = """async (panning) => {
  const canvas = document.querySelector(".canvas");
  if (panning) canvas.dispatchEvent(new PointerEvent("pointerdown"));
  const start = await new Promise(requestAnimationFrame);
  let [frames, now] = [0, start];
  for (; now - start < 3000; frames++) {
    window.dispatchEvent(new PointerEvent("pointermove", { clientY: 200 * Math.sin(frames / 20) }));
    now = await new Promise(requestAnimationFrame);
  }
  window.dispatchEvent(new PointerEvent("pointerup"));
  return (1000 * frames) / (now - start);
}"""
_IS_DRAWN = """(words) => [...document.querySelectorAll(".st-key-graph *")].some((host) =>
  [...(host.shadowRoot?.querySelectorAll("[data-node]") ?? [])].some((box) =>
    box.textContent.includes(words)))"""
_NEXT_FRAME = "() => new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))"
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


class Rates(NamedTuple):
    boxes: int
    idle: float
    panning: float
    playing: float


@contextlib.contextmanager
def _new_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(120_000)
        yield page


def frame_rates(report: Report) -> Rates:
    with _new_page() as page:
        page.set_content(report_page(Viewer(report), brief=True))
        page.get_by_role("button", name="Nodes", exact=True).click()
        idle, panning = (page.evaluate(_FRAMES_A_SECOND, moves) for moves in (False, True))
        page.get_by_label("Speed").select_option("4")
        page.get_by_role("button", name="Play", exact=True).click()
        playing = page.evaluate(_FRAMES_A_SECOND, False)
        return Rates(page.locator("[data-node]").count(), idle, panning, playing)


@contextlib.contextmanager
def app() -> Iterator[Page]:
    """`streamlit run app.py`, once its first lesson is drawn."""
    words = "streamlit", "run", "app.py", "--server.headless=true", "--server.port"
    with serving(*words) as (port, _), _new_page() as page:
        page.goto(f"http://127.0.0.1:{port}")
        page.locator("[data-node]").first.wait_for()
        page.locator("iframe[data-version]").wait_for()
        _wait_until_idle(page)
        yield page


def seconds_to_picture(page: Page, text: str, words: str) -> float:
    """By the wall clock, from a click on Run to the first frame in which a box says `words`."""
    page.frame_locator("iframe").locator(".ace_editor").click()
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(text)
    page.get_by_text("The code has changed.").wait_for()
    run = page.get_by_role("button", name="Run", exact=True)
    run.hover()
    _wait_until_idle(page)
    start = time.perf_counter()
    page.mouse.down()
    page.mouse.up()
    page.wait_for_function(_IS_DRAWN, arg=words, polling=25)
    page.evaluate(_NEXT_FRAME)
    seconds = time.perf_counter() - start
    _wait_until_idle(page)
    return seconds


def _wait_until_idle(page: Page) -> None:
    page.locator(".st-key-progress").wait_for(state="detached")
    page.wait_for_timeout(1000)
