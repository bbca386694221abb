"""`check --html`, `check --save` and `diff`."""

import pytest
from helpers import script

from explorer.cli import app, diff
from explorer.hosting import settings
from explorer.reporters import saved
from explorer.view import viewer

TANH = script("w = torch.ones(2, requires_grad=True)\nw.tanh().sum().backward()\n")
RELU = TANH.replace("tanh", "relu")


@pytest.fixture
def folder(project):
    return project({"a.py": TANH, "b.py": RELU, "empty.py": "print(1)"})


def test_check_writes_each_format_and_keeps_its_json_clean(cli, folder):
    saves = [word for suffix in ("trace", "svg", "dot") for word in ("--save", f"out.{suffix}")]
    done = cli("check", "a.py", "--json", "--html", "report", *saves)
    assert (done.code, done.json["status"]) == (0, "finished")
    for name in ("report", "out.svg", "out.dot"):
        assert "TanhBackward0" in (folder / name).read_text(encoding="utf-8")
    assert saved.loads((folder / "out.trace").read_bytes()).trace.sources["a.py"] == TANH


def test_a_faulty_runs_picture_is_built_once_for_all_its_files(cli, project, monkeypatch):
    project({"a.py": TANH.replace("tanh()", "tanh().add_(1)")})
    built, opening_view = [], viewer.opening_view
    monkeypatch.setattr(viewer, "opening_view", lambda *a: built.append(a) or opening_view(*a))
    done = cli("check", "a.py", "--json", "--html", "out.html", "--save", "out.svg")
    assert done.json["findings"][0]["fixes"]
    assert len(built) == 1


def test_no_values_keeps_a_tensors_numbers_out_of_every_file(cli, folder):
    tanh_of_one = "0.762"
    cli("check", "a.py", "--html", "with.html", "--save", "with.trace")
    cli("check", "a.py", "--no-values", "--html", "without.html", "--save", "without.trace")
    for name, has_values in (("with", True), ("without", False)):
        data = (folder / f"{name}.html").read_text(encoding="utf-8").split('id="data"')[1]
        assert (tanh_of_one in data.partition("</script>")[0]) == has_values
        trace = saved.loads((folder / f"{name}.trace").read_bytes()).trace
        assert bool(trace.values.tensors) == has_values


def test_no_values_reaches_both_sides_of_a_diff(cli, folder, monkeypatch):
    has_values, compare_runs = [], diff.compare_runs

    def watched(a, b, names):
        has_values.append([bool(side.report.trace.values.tensors) for side in (a, b)])
        return compare_runs(a, b, names)

    monkeypatch.setattr(diff, "compare_runs", watched)
    cli("check", "a.py", "--save", "a.trace")
    full, bare = (cli("diff", "a.trace", "b.py", *flags) for flags in ([], ["--no-values"]))
    assert has_values == [[True, True], [False, False]]
    assert (bare.code, bare.out) == (1, full.out)


@pytest.mark.parametrize("command", ["app", "serve"])
def test_no_values_reaches_the_app(cli, command, monkeypatch):
    monkeypatch.setattr(
        app, "start", lambda _, __, environment: settings.read(environment).limits.values
    )
    assert [cli(command).code, cli(command, "--no-values").code] == [True, False]


def test_several_scripts_get_a_file_each(cli, folder):
    cli("check", "a.py", "b.py", "--save", "g.dot", "--classic")
    assert "ReluBackward0" in (folder / "g-2-b.dot").read_text(encoding="utf-8")
    assert "lightblue" in (folder / "g-1-a.dot").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["a.py", "--html", "b.py"], "would be overwritten"),
        (["a.py", "--html", "none/r.html"], "folder does not exist"),
        (["a.py", "--save", "g.pdf"], "must end in"),
        (["empty.py", "--save", "g.png"], "No graph was recorded"),
    ],
)
def test_an_output_that_cannot_be_written(cli, folder, words, why):
    done = cli("check", *words)
    assert done.code == 2
    assert why in done.err
    assert (folder / "b.py").read_text() == RELU


def test_diff_of_scripts_and_of_a_saved_trace(cli, folder):
    done = cli("diff", "a.py", "b.py", "--html", "both.html")
    assert done.code == 1
    assert "A has `TanhBackward0` where B has `ReluBackward0`" in done.out
    assert "B b.py:7 | w.relu().sum().backward()" in done.out
    assert "only in B" in (folder / "both.html").read_text(encoding="utf-8")

    cli("check", "a.py", "--save", "a.trace")
    same = cli("diff", "a.trace", "a.py", "--json")
    assert (same.code, same.json["same"], same.json["differences"]) == (0, True, [])
    (first,) = cli("diff", "a.trace", "b.py", "--json").json["differences"]
    assert (first["kind"], first["b"]["name"], first["b"]["line"]) == ("nodes", "ReluBackward0", 7)


@pytest.mark.parametrize(
    ("other", "why"),
    [("empty.py", "empty.py made no graph"), ("none.py", "cannot be read"), ("x.trace", "opened")],
)
def test_diff_with_nothing_to_compare(cli, folder, other, why):
    done = cli("diff", "a.py", other)
    assert (done.code, done.out) == (2, "")
    assert why in done.err
