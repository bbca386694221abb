"""Constructors that take parts, lists and settings, and inputs that are more than one tensor."""

import os
from contextlib import ExitStack

import msgspec
import pytest
import torch
from bare_modules import module
from helpers import line_of, parameters, run_plain, skip_without_torchscript

from explorer import pipeline
from explorer.capture.trials import shortcuts
from explorer.driver.guess import Request

LOOKUP = module(
    "n_words, width", "self.a = nn.Embedding(n_words, width)", "ids", "return self.a(ids)", "Lookup"
)
SCORER = module(
    "width",
    "self.a = nn.Linear(width, 2)",
    "x, y",
    "return self.a(x * y), x",
    "Scorer",
)
MATCHER = module(
    "head, body",
    "self.head, self.body = head, body",
    "left, right",
    "score, _ = self.head(self.body(left), self.body(right)); return score",
)
STAGES = module(
    "block, counts",
    "self.a = nn.Conv2d(3, 4, 1); "
    "self.b = nn.Sequential(*[block(4, 4, stride=1) for i in range(3) for _ in range(counts[i])]); "
    "self.c = nn.Linear(4 * block.expansion, 2)",
    "x",
    "return self.c(self.b(self.a(x)).mean((2, 3)))",
)
UNIT = module(
    "a, b, stride", "self.a = nn.Conv2d(a, b, 1, stride)", "x", "return x + self.a(x)", "Unit"
).replace(":\n", ":\n    expansion = 1\n", 1)

# The text, what its driver must hold, and the arguments for which something stands in.
CASES = {
    "own parts": (LOOKUP + SCORER + MATCHER, "Net(head=Scorer(width=16), body=Lookup(", []),
    "a part is missing": (LOOKUP + MATCHER, "body=Lookup(", ["head"]),
    "own block": (UNIT + STAGES, "block=Unit, counts=[1, 1, 1]", []),
    "missing block": (STAGES, "block=StandInBlock2d", ["block"]),
    "second input of a missing part": (
        module(
            "decoder",
            "self.a = nn.Linear(3, 3); self.decoder = decoder",
            "x, z",
            "return self.decoder(z, memory=self.a(x))",
        ),
        "decoder=StandIn()",
        ["decoder"],
    ),
    "default of None": (
        module(
            "width, extra=None, gated=True",
            "self.a = nn.Linear(width, 2); self.b = nn.Linear(width, extra) if gated else None",
            "x",
            "return self.a(x) + self.b(x).sum()",
        ),
        "extra=16",
        [],
    ),
    "settings under another name": (
        module(
            "given, **more",
            "c = given; assert c.rank in (7, 9); self.a = nn.Linear(c.width, more['classes'])",
            "x",
            "return self.a(x)",
        ),
        "rank=7",
        [],
    ),
    "a long list under another name": (
        module(
            "",
            "self.a = nn.Conv2d(3, 3, 1); self.top = 6",
            "maps",
            "y = maps; y = y[self.top - 1] + F.avg_pool2d(y[self.top], 1).mean(); return self.a(y)",
        ),
        "maps = [",
        [],
    ),
    "a field named `dim`, a dict, a depth and a refused default": (
        module(
            "cfg, sizes, depth, kind='old'",
            "if kind == 'old': raise NotImplementedError; "
            "if kind == 'new': n = cfg.dim + sum(sizes.values()); "
            "self.a = nn.Sequential(*[nn.Linear(n, n) for _ in range((depth - 2) // 9)])",
            "x",
            "return self.a(x)",
        ),
        "cfg=SimpleNamespace(dim=16), sizes={'a': 16, 'b': 16}, depth=11, kind='new'",
        [],
    ),
    "an input to split, and positions to gather": (
        module(
            "",
            "self.a = nn.Linear(3, 5)",
            "x, ind",
            "return self.a(x.split([3, 4], -1)[0]).gather(1, ind)",
        ),
        "torch.randn(4, 7,",
        [],
    ),
    "a missing block that widens, and two things named `layers`": (
        module(
            "block, layers",
            "self.a = self.stack(layers[2]); "
            "self.b = block(3, 5); self.c = nn.Conv2d(20, block.expansion, 1)",
            "x",
            "return self.c(self.b(self.a(x)))",
        )
        + "    def stack(self, count):\n"
        "        layers = []\n"
        "        layers += [nn.Conv2d(3, 3, 1) for _ in range(count)]\n"
        "        return nn.Sequential(*layers)\n",
        "block=StandInBottleneck2d, layers=[",
        ["block"],
    ),
    "an asserted shape, a key, a flag, a range and a whole float": (
        module(
            "reduction, x_min, x_max, mult=2.0",
            "self.a = nn.Linear(5, 3 * mult); self.side = 1 if reduction else 9; "
            "self.by_task = {'tag': 2 / (torch.Tensor(x_max) - torch.Tensor(x_min))}",
            "x, task",
            "assert x.shape[1:] == (self.side, 7, 5); return self.a(x) * self.by_task[task]",
        ),
        "torch.randn(4, 9, 7, 5,",
        [],
    ),
    "pooled channels": (
        module(
            "",
            "self.a = nn.Linear(23 * 4, 2)",
            "x",
            "return self.a(F.adaptive_avg_pool2d(x, 2).flatten(1))",
        ),
        "torch.randn(4, 23,",
        [],
    ),
    "feature maps": (
        module(
            "",
            "self.a = nn.ModuleList(nn.Conv2d(n, 2, 1) for n in (3, 5, 7))",
            "maps",
            "a, b, c = (f(x) for f, x in zip(self.a, maps)); "
            "return F.avg_pool2d(F.avg_pool2d(a, 2) + b, 2) + c",
        ),
        "torch.randn(4, 7, 8, 8",
        [],
    ),
    "a list and no weights": (
        module("", "", "pieces", "return torch.cat(pieces, 1).tanh()"),
        "[each.clone() for each in pieces]",
        [],
    ),
    "one exact size": (
        module(
            "",
            "self.a = nn.Conv2d(3, 4, 8, 8); self.b = nn.Parameter(torch.ones(1, 26, 4))",
            "x",
            "y = self.a(x).flatten(2).transpose(1, 2); return torch.cat([y[:, :1], y], 1) + self.b",
        ),
        "torch.randn(4, 3, 40, 40",
        [],
    ),
    "TorchScript": (
        "@torch.jit.script\ndef gate(x):\n    return x * torch.sigmoid(x)\n"
        + module("", "self.a = nn.Linear(3, 2)", "x", "return gate(self.a(x))"),
        "torch.randn(4, 3,",
        [],
    ),
    "a state that the loop resets": (
        module(
            "",
            "self.a = nn.GRU(3, 5); self.hidden = self.init_hidden()",
            "x",
            "y, self.hidden = self.a(x, self.hidden); return y",
        )
        + "    def init_hidden(self):\n        return torch.zeros(1, 4, 5)\n",
        "model.hidden = model.init_hidden()",
        [],
    ),
    "a decoder of single steps": (
        module(
            "n_words, hidden_size",
            "self.a = nn.Embedding(n_words, hidden_size); self.b = nn.GRU(hidden_size, 7)",
            "word, hidden",
            "return self.b(self.a(word).view(1, 1, -1), hidden)",
        ),
        "# time steps",
        [],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_trains_and_names_what_stands_in(check, name):
    skip_without_torchscript(CASES[name][0])
    text, written, substitutes = CASES[name]
    report = check(text)
    assert (report.trace.status, report.trace.progress.passes, report.alarms) == ("finished", 3, [])
    assert written in report.driver.code
    assert list(report.driver.substitutes) == substitutes
    remarks = " ".join(report.trace.remarks)
    assert all(f"for `{each}`" in remarks for each in substitutes)
    if name != "TorchScript":  # which needs a file to read
        trained = parameters(run_plain(report.driver.script)).values()
        assert all(each.grad.any() for each in trained)


def test_an_argument_that_is_opened_gets_no_number(check):
    report = check(module("", "", "path", "open(path).close(); return torch.ones(1)"))
    assert (report.trace.status, report.alarms) == ("refused", [])
    assert "needs a file" in report.trace.error.message


def test_a_trial_opens_only_the_descriptors_that_it_made(tmp_path):
    with (tmp_path / "ours").open("w") as ours, ExitStack() as undo:
        shortcuts.without_descriptors(undo, __file__)
        for guessed in (ours.fileno(), torch.tensor(ours.fileno())):
            with pytest.raises(TypeError, match="name of a file"):
                open(guessed).close()
        open(os.open(ours.name, os.O_RDONLY)).close()


def test_weights_whose_gradients_would_not_fit_are_frozen_and_named(runner, monkeypatch):
    encode = msgspec.json.encode

    def with_less_memory(value):
        is_request = isinstance(value, Request)
        return encode(msgspec.structs.replace(value, memory_mb=2) if is_request else value)

    monkeypatch.setattr(msgspec.json, "encode", with_less_memory)
    layers = "self.a = nn.Linear(3, 500); self.b = nn.Linear(500, 500)"
    report = pipeline.check_text(module("", layers, "x", "return self.b(self.a(x))"), runner, "cpu")
    assert (report.trace.progress.passes, report.findings) == (3, [])
    assert "get_parameter('b.weight').requires_grad_(False)" in report.driver.code
    assert "freezes the largest weight" in " ".join(report.trace.remarks)


def test_an_input_is_made_smaller_where_the_work_is_outside_any_layer(check):
    body = "y = self.a(x); torch.empty(y.numel(), 12_000, dtype=torch.uint8); return y"
    report = check(module("", "self.a = nn.Conv2d(3, 1, 1)", "x", body))
    assert (report.trace.progress.passes, report.driver.inputs[0].shape) == (3, (4, 3, 16, 16))


def test_a_fault_in_a_part_is_found(check):
    text = LOOKUP.replace("self.a(ids)", "self.a(ids).detach()  # cause") + SCORER + MATCHER
    (finding,) = check(text).alarms
    assert (finding.rule, finding.line) == ("graph-cut", line_of(text))


def test_a_module_with_nothing_to_train_is_only_called(check):
    report = check(module("", "", "x", "return torch.ones(x.shape[-1])"))
    assert (report.trace.status, report.trace.progress.passes, report.alarms) == ("finished", 0, [])
    assert "a driver runs it" in " ".join(report.trace.remarks)


def test_a_loss_is_not_trained_through_its_target(check):
    text = module("", "", "out, target", "return (out.detach() - target).abs()  # cause", "MyLoss")
    assert [(each.rule, each.line) for each in check(text).alarms] == [("graph-cut", line_of(text))]


def test_stand_ins_do_not_run_a_side_method_in_place_of_forward(runner):
    text = module("", "self.a = nn.Linear(3, 2)", "x", "return self.a(x).tanh()")
    text += "    def forward_raw(self, x):\n        return self.a(x)\n"
    report = pipeline.check_text(text, runner, "cpu", stand_ins="")
    assert (report.driver.target, report.trace.progress.passes) == ("Net", 3)


def test_weights_that_a_constructor_has_used_are_named(check):
    layers = "self.a = nn.Linear(3, 2); self.b = nn.utils.weight_norm(nn.Linear(3, 2)); "
    text = module("", layers + "nn.init.normal_(self.b.weight)", "x", "self.b(x); return self.a(x)")
    (finding,) = check(text).alarms
    assert "`model.b.weight_" in finding.message and "``" not in finding.message


def test_inputs_that_we_guessed_into_a_broadcast_raise_no_alarm(check):
    """The author passes many regions for each state. With one, the scores are batch by batch."""
    report = check(
        module(
            "width",
            "self.a, self.score = nn.Linear(width, width), nn.Linear(width, 1)",
            "regions, state",
            "both = self.a(regions) + self.a(state).unsqueeze(1); "
            "return (self.score(both.tanh()).squeeze(2).softmax(1)[:, :, None] * regions).sum(1)",
        )
    )
    assert report.trace.status == "finished" and not report.alarms
    assert "not-judged" in report.trace.gaps
