"""What only a real GPU does, imitated on the CPU. These cannot show that a GPU agrees."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import ROOT, line_of, run_plain, script

from explorer import intake, pipeline
from explorer.capture import internals
from explorer.capture.recorder import Recorder
from explorer.rules import diagnose
from explorer.runner import gpu_errors
from explorer.trace import Trace
from explorer.trace.endings import Error

ASSERT = "CUDA error: device-side assert triggered\nFor debugging consider CUDA_LAUNCH_BLOCKING=1"
NO_HANDLE = "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"

# Once `dead` is set, every kernel fails, as after an assertion. Readings wait, as on a GPU.
DYING = """
from torch.utils._python_dispatch import TorchDispatchMode
from explorer.capture.graph.readings import Readings

class Gpu(TorchDispatchMode):
    dead = False
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if Gpu.dead:
            raise torch.AcceleratorError({message!r})
        return func(*args, **(kwargs or {{}}))

def die(*_):
    Gpu.dead = True

Readings.at_once = False
Gpu().__enter__()
rnn = nn.GRU(2, 2)
phase = torch.ones(2, dtype=torch.cfloat, requires_grad=True)
optimizer = torch.optim.SGD([*rnn.parameters(), phase], 0.1)
for step in range(4):
    optimizer.zero_grad()
    out = rnn(torch.randn(3, 1, 2))[0]
    loss = (out * phase).abs().sum()
    if step == 2:
        {death}
    loss.backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    "death", ["die()", "out.register_hook(die)", "optimizer.register_step_pre_hook(die)"]
)
def test_the_recording_outlives_the_gpu(check, death):
    report = check(script(DYING.format(message=ASSERT, death=death)))
    trace = report.trace
    assert (trace.status, trace.error.type) == ("raised", "AcceleratorError")
    assert trace.error.message.startswith("A kernel failed on the GPU")
    assert len(trace.passes) >= 2 and trace.passes[0].node_runs[0].received == (1.0,)
    assert report.alarms == []
    assert not any("could not be recorded" in remark for remark in trace.remarks)
    assert check(script("print(1)")).trace.output == "1\n"


@pytest.mark.parametrize("message", [ASSERT, NO_HANDLE])
def test_a_rerun_without_the_gpu_names_the_line_of_an_assertion(runner, tmp_path, message):
    log = tmp_path / "log.txt"
    text = script(f"""
        assert torch.cuda.is_available()
        open({str(log)!r}, "w").close()
        rows = nn.Embedding(3, 2).cuda()(torch.tensor([3]).cuda())  # cause
        rows.sum().item()
    """)
    late = Error("AcceleratorError", message, "script.py", line_of(text) + 1)
    trace, source = (
        Trace(status="raised", device="cuda", error=late),
        intake.from_text(text, "script.py"),
    )
    gpu_errors.explain(trace, lambda trial: runner.run(source, None, None, trial))
    assert trace.error.line == line_of(text)
    assert "On simulated CUDA, this line raises IndexError" in trace.error.message
    assert not log.exists()


def test_an_assertion_on_the_gpu_is_traced_to_its_origin_in_the_rerun(runner, monkeypatch):
    text = script("""
        ids = torch.tensor([0, 1, 2]).cuda()
        ids = ids - 1  # cause
        nn.Embedding(3, 2).cuda()(ids).sum().backward()
    """)
    run = runner.run

    def on_a_gpu(source, device, watch=None, rerun=None):
        if rerun is not None:
            return run(source, device, watch, rerun)
        return Trace(status="raised", device="cuda", error=Error("AcceleratorError", ASSERT))

    monkeypatch.setattr(runner, "run", on_a_gpu)
    report = pipeline.check_text(text, runner, "cuda")
    assert [(each.rule, each.line) for each in report.alarms] == [("out-of-range", line_of(text))]
    assert (report.trace.device, report.trace.error.type) == ("cuda-simulated", "AcceleratorError")
    assert "from the rerun on simulated CUDA" in report.trace.remarks[-1]


def test_a_failed_allocation_that_a_rerun_does_not_explain_may_be_memory():
    trace = Trace(status="raised", device="cuda", error=Error("RuntimeError", NO_HANDLE))
    gpu_errors.explain(trace, lambda trial: Trace())
    assert "out of memory" in trace.error.message and "BLOCKING" in trace.error.message


def test_running_out_of_memory(check):
    message = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of"
    error = check(script(f"raise torch.OutOfMemoryError({message!r})")).trace.error
    assert error.message.startswith("The GPU ran out of memory asking for 2.00 GiB more.")


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("nn.Embedding(3, 2).cuda()(torch.tensor([3]).cuda())  # cause", "raises IndexError"),
        ("torch.empty(2**40, device='cuda')  # cause", "ran out of memory"),
    ],
)
def test_the_same_on_a_real_gpu(check, code, words):
    text = script(code, "\ntorch.cuda.synchronize()")
    error = check(text, "cuda").trace.error
    assert words in error.message and error.line == line_of(text)
    assert check(script("torch.ones(1).cuda().item()"), "cuda").trace.error is None


BACKWARDS = {
    "custom-and-checkpointed": """
        from torch.utils.checkpoint import checkpoint
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, v: v * 2)
            backward = staticmethod(lambda ctx, g: g * 2)
        layer, x = nn.Linear(2, 2), torch.ones(2, requires_grad=True)
        checkpoint(layer, Twice.apply(x), use_reentrant=True).sum().backward()
        checkpoint(layer, x, use_reentrant=True).sum().backward()
    """,
    "second-order": """
        x = torch.ones(2, requires_grad=True)
        (slope,) = torch.autograd.grad(x.sin().sum(), x, create_graph=True)
        slope.sum().backward()
    """,
    "failing": """
        y = torch.ones(2, requires_grad=True).exp()
        y += 1
        try:
            y.sum().backward()
        except RuntimeError:
            pass
    """,
}


@pytest.mark.parametrize("name", BACKWARDS)
def test_backward_on_another_thread_is_recorded_alike(name, monkeypatch):
    """The real engine runs on a thread with none of the user's frames, as it does for a GPU."""
    engine, seen = getattr(*internals.ENGINE), []

    def elsewhere(*args, **kwargs):
        if internals.current_node() is not None:  # a nested pass stays on its thread
            return engine(*args, **kwargs)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(engine, *args, **kwargs).result()

    for runs in (engine, elsewhere):
        monkeypatch.setattr(*internals.ENGINE, runs)
        with Recorder() as recorder:
            run_plain(script(BACKWARDS[name]))
        trace = recorder.trace()
        lines = {
            node.id: (node.name, [f.line for f in trace.stacks[node.stack] if f.file == "<script>"])
            for node in trace.nodes.values()
        }
        findings = [(each.finding.rule, each.finding.line) for each in diagnose(trace)]
        seen.append(
            (lines, [backward.node_runs for backward in trace.passes], findings, trace.remarks)
        )
    assert seen[0] == seen[1] and seen[0][1][0]


def test_weights_stay_the_same_leaves_when_cudnn_flattens_them(monkeypatch):
    def flatten(rnn):
        with internals.unobserved(), torch.no_grad():
            weights = list(rnn.parameters())
            buffer = torch.cat([weight.flatten() for weight in weights])
            for weight, part in zip(
                weights, buffer.split([*map(torch.numel, weights)]), strict=True
            ):
                weight.set_(part.view_as(weight))

    monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", flatten)
    text = script("""
        rnn = nn.LSTM(3, 4)
        optimizer = torch.optim.Adam(rnn.parameters())
        for _ in range(5):
            optimizer.zero_grad()
            rnn.flatten_parameters()
            rnn(torch.randn(3, 2, 3))[0].square().sum().backward()
            rnn.flatten_parameters()
            optimizer.step()
    """)
    with Recorder() as recorder:
        run_plain(text)
    trace = recorder.trace()
    assert [leaf.arrivals for leaf in trace.leaves.values()] == [5] * 4
    assert diagnose(trace) == []


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_the_fork_server_asks_nothing_of_cuda():
    code = """if True:
        import socket, torch
        def spy(name):
            return lambda *_: print(name, flush=True)
        for name in ("is_available", "device_count", "current_device", "_lazy_init", "init"):
            setattr(torch.cuda, name, spy(name))
        from explorer.runner import fork_server
        ours, theirs = socket.socketpair()
        ours.close()
        print("serving", flush=True)
        fork_server.serve(theirs.detach())
    """
    assert python("-c", code).stdout == "serving\n"


def test_the_gpu_suite_needs_only_the_engine():
    absent = ["streamlit", "code_editor", "playwright", "hypothesis", "torchviz", "expecttest"]
    code = f"""if True:
        import sys, pytest
        sys.modules.update(dict.fromkeys({absent}))
        sys.exit(pytest.main(["-m", "cuda", "--co", "-q", "--disable-plugin-autoload"]))
    """
    result = python("-c", code)
    assert result.returncode == 0, result.stdout
    assert "test_outcome[cuda-add]" in result.stdout
