"""A report whose data is compressed shows what a plain one does."""

import html
import json

import msgspec
import pytest
from driving import button, tab
from graph_page import offline_page
from helpers import script, viewed
from playwright.sync_api import expect

from explorer.reporters import html_page, packing
from explorer.view import assets
from explorer.view.folding.fold import View

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def viewer():
    text = """
        cell, h = nn.RNNCell(1, 3), None
        for x in torch.ones(12, 2, 1):
            h = cell(x, h)
        h.sum().backward()
    """
    return viewed(script(text))[1]


@pytest.fixture
def page(chromium, monkeypatch):
    monkeypatch.setattr(packing, "MAX_PLAIN_BYTES", 0)
    with offline_page(chromium, viewport={"width": 1200, "height": 900}) as offline:
        yield offline


def unpacked(page, data):
    page.set_content(packing.data_element(data))
    code = assets.linked("js/unpacking.mjs")
    call = f"() => {{{code}; return unpackedData().then(JSON.stringify)}}"
    return json.loads(page.evaluate(call))


def test_unpacking_gives_the_data_back(page, viewer, monkeypatch):
    views = [viewer.data(View(0, level)) for level in (None, "lines", "lines", "nodes")]
    data = {"views": views, "time": "</script> ∇"}
    assert unpacked(page, data) == json.loads(msgspec.json.encode(data))

    monkeypatch.setattr(packing, "MAX_EXACT_NORMS", 0)
    views[0]["scene"]["animation"]["received"] = [None, 0, -1, -2, 1.23456e-40, 98765.4]
    norms = unpacked(page, data)["views"][0]["scene"]["animation"]["received"]
    assert norms == [None, 0, -1, -2, 1.23e-40, 98800]


def test_every_length_of_the_last_group_is_unpacked(page):
    for length in range(8):
        data = {"views": [], "time": "abcdefgh"[:length]}
        assert unpacked(page, data) == data


def test_it_works_in_a_sandboxed_frame(page, viewer):
    report = html_page.report_page(viewer)
    assert len(report) < 2.5e6
    size = 'width="1180" height="880"'
    page.set_content(
        f'<iframe sandbox="allow-scripts" {size} srcdoc="{html.escape(report)}"></iframe>'
    )
    frame = page.frame_locator("iframe")
    button(frame, "Nodes").click()
    expect(frame.locator("[data-node]", has_text="TanhBackward0").first).to_be_visible()
    expect(frame.locator(".js-plotly-plot .scatterlayer .trace").first).to_be_attached()
    tab(frame, "Time")
    expect(frame.locator(".time-remarks")).to_be_visible()


def test_a_damaged_report_says_so(chromium, viewer, monkeypatch):
    monkeypatch.setattr(packing, "MAX_PLAIN_BYTES", 0)
    report = html_page.report_page(viewer, brief=True).replace('id="data">', 'id="data">0')
    with chromium.new_context(offline=True) as context:
        page = context.new_page()
        page.set_content(report)
        expect(page.get_by_role("alert")).to_contain_text("could not be unpacked")
