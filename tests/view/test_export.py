import gzip
import json
import re
from collections import Counter
from xml.etree import ElementTree

import msgspec
import pygraphviz
import pytest
import torchviz
from helpers import ROOT, preset, script, viewed
from hypothesis import given, settings
from hypothesis import strategies as st

from explorer.reporters import export, json_line, pictures, saved
from explorer.view.scene import dot_process
from explorer.view.viewer import Viewer

AWKWARD = '<b>"\\N&amp;</script>'


@pytest.fixture(scope="module")
def gru(check):
    return check(preset("gru-inplace"))


@pytest.fixture(scope="module")
def awkward(check):
    text = f"m = nn.ModuleDict({{{AWKWARD!r}: nn.Linear(1, 1)}})\n"
    text += f"m.forward = lambda x: m[{AWKWARD!r}](x)\n"
    return Viewer(check(script(text, "m(torch.ones(1)).backward()")))


def test_the_pictures_show_the_opening_view(gru):
    viewer = Viewer(gru)
    dot = pygraphviz.AGraph(string=export.content(viewer, ".dot").decode())
    scene = viewer.scene()
    assert (len(dot.nodes()), len(dot.edges())) == (len(scene.boxes), len(scene.edges))
    words = list(ElementTree.fromstring(export.content(viewer, ".svg")).itertext())
    told = {"iteration 1", "hidden, with its graph", "overwritten by optimizer.step()"}
    assert {"✕ AddmmBackward0", *told} <= {each.strip() for each in words}
    assert export.content(viewer, ".png").startswith(b"\x89PNG")


def test_a_picture_has_the_values_and_the_gradients(check):
    picture = export.content(Viewer(check(preset("first-graph"))), ".svg")
    words = {each.strip() for each in ElementTree.fromstring(picture).itertext()}
    assert {"= 3", "z = 6", "loss = 36", "12", "grad 24"} <= words


@pytest.mark.parametrize("classic", [False, True])
def test_names_stay_text_in_a_picture(awkward, classic, monkeypatch):
    dot_process._pool.close()  # so that a new worker starts
    monkeypatch.setenv("MALLOC_PERTURB_", "165")  # so that reading unset memory always crashes
    picture = ElementTree.fromstring(export.content(awkward, ".svg", classic=classic))
    assert f"m.{AWKWARD}.weight" in list(picture.itertext())


def test_names_stay_text_in_the_report(awkward):
    page = export.content(awkward, ".html").decode()
    assert AWKWARD not in page
    data = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
    assert f"m.{AWKWARD}.weight" in [
        entry["name"] for entry in data["views"][0]["scene"]["entries"]
    ]


def test_the_classic_picture_is_torchvizs():
    variables, viewer = viewed(
        script(
            "m = nn.GRU(2, 3)\nloss = m(torch.ones(3, 2))[0].sum()\n",
            "loss.backward(retain_graph=True)",
        )
    )
    names = {f"m.{name}": tensor for name, tensor in variables["m"].named_parameters()}

    def picture(dot):
        graph = pygraphviz.AGraph(string=dot.source)
        look = {
            n: (*n.attr["label"].replace("\\n", " ").split(), n.attr["fillcolor"]) for n in graph
        }
        return Counter(look.values()), Counter((look[a], look[b]) for a, b in graph.edges())

    assert picture(pictures.classic(viewer)) == picture(torchviz.make_dot(variables["loss"], names))


def test_what_cannot_be_exported_says_why(check, tmp_path):
    _, long = viewed(script("nn.GRU(2, 3)(torch.ones(50, 2))[0].sum().backward()"))
    with pytest.raises(export.ExportError, match=r"would have 71\d nodes"):
        export.content(long, ".svg", classic=True)
    with pytest.raises(export.ExportError, match="No graph"):
        export.save(check("print(1)"), tmp_path / "graph.png")
    with pytest.raises(export.ExportError, match=r"must end in one of \.html"):
        export.save(long.report, tmp_path / "graph.pdf")
    assert list(tmp_path.iterdir()) == []


def test_a_saved_trace_opens_as_it_was(gru):
    assert saved.loads(saved.dumps(gru)) == gru


def holds(new, old):
    """Whether `new` has all that `old` has. It may have gained fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) >= len(old) and all(map(holds, new, old))
    return new == old


def values_in(data, field=""):
    """Each value with the name of its own field, wherever a migration has moved that."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield from values_in(value, {"steps": "node_runs"}.get(key, key))
    elif isinstance(data, list):
        for value in data:
            yield from values_in(value, field)
    else:
        yield field, data


@pytest.mark.parametrize("version", range(1, saved.VERSION + 1))
def test_each_released_version_opens_whole(version):
    files = sorted((ROOT / "tests" / "fixtures").glob(f"v{version}-*.trace"))
    assert files
    for file in files:
        report = saved.loads(file.read_bytes())
        assert report.findings and json_line.to_dict(report)["graph"]["boxes"]
        assert b"data-node" in export.content(Viewer(report), ".html")
        written = json.loads(gzip.decompress(file.read_bytes()))["report"]
        read = json.loads(msgspec.json.encode(report))
        if version == saved.VERSION:
            assert holds(read, written)
        else:
            written["trace"].pop("version", None)
            assert written["trace"].pop("has_gap", False) == bool(report.trace.gaps)
            assert Counter(values_in(written)) <= Counter(values_in(read))


def edited(report, change):
    file = json.loads(gzip.decompress(saved.dumps(report)))
    change(file)
    return gzip.compress(json.dumps(file).encode())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda file: file.update(version=99, report=[]), "format version 99.*Upgrade"),
        (lambda file: file.update(format="other"), "not a trace"),
        (lambda file: file.pop("report"), "damaged"),
        (lambda file: file["report"]["trace"].update(nodes=3), "damaged: Expected `object`"),
        (lambda file: file["report"]["trace"].update(stacks=[]), "a stack that it does not hold"),
        (lambda file: file["report"]["trace"]["nodes"].popitem(), "a node that it does not hold"),
    ],
)
def test_a_newer_or_inconsistent_trace_is_refused(gru, change, words):
    with pytest.raises(saved.UnreadableTraceError, match=words):
        saved.loads(edited(gru, change))


def test_damage_anywhere_is_noticed(gru):
    data = saved.dumps(gru)

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.integers(10, len(data) - 10))
    def noticed(at):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]):
            with pytest.raises(saved.UnreadableTraceError, match="damaged"):
                saved.loads(damaged)

    noticed()
    with pytest.raises(saved.UnreadableTraceError, match="not a trace"):
        saved.loads(b"import torch")
    with pytest.raises(saved.UnreadableTraceError, match="limit of 1 MB"):
        saved.loads(gzip.compress(b" " * 2**21), max_mb=1)


def test_the_largest_presets_report_is_within_its_size(check):
    assert len(export.content(Viewer(check(preset("bilstm-dropout"))), ".html")) < 2.5e6
