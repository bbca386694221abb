"""Makes this process look as if every tensor were on a GPU with cuDNN. Import it only in a child.

It gives CPU kernels to torch's own `_cudnn_rnn` operators. So the node is the real
`CudnnRnnBackward0`, and what it saves and how it checks that are torch's. The kernels, and the
choice of when to call them, are our reading of aten/src/ATen/native/RNN.cpp and cudnn/RNN.cpp.
"""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
import torch.backends.cudnn.rnn
from torch import Tensor

aten = torch.ops.aten
KINDS = ["rnn_relu", "rnn_tanh", "lstm", "gru"]  # in the order of cuDNN's mode numbers
PLAIN = torch._C.DispatchKey.CompositeImplicitAutograd
dropout_seeds = itertools.count(1)  # cuDNN has a random stream of its own


class Options(NamedTuple):
    """The arguments that the forward and the backward operator share, in their order."""

    mode: int
    hidden_size: int
    proj_size: int
    layers: int
    batch_first: bool
    dropout: float
    train: bool
    bidirectional: bool
    batch_sizes: list[int]
    dropout_state: None = None


def on_a_new_thread(work):
    """Inside a kernel autograd is switched off, but only for the thread that runs it."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def compute(x, weights, stride, states, options, seed):
    op = getattr(aten, KINDS[options.mode])
    state = states if len(states) == 2 else states[0]
    rest = weights, stride >= 4, options.layers, options.dropout, options.train
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if options.batch_sizes:
            sizes = torch.tensor(options.batch_sizes)
            return op.data._op_dk(PLAIN, x, sizes, state, *rest, options.bidirectional)
        return op.input._op_dk(PLAIN, x, state, *rest, options.bidirectional, options.batch_first)


def flatten_kernel(weights, stride, _inputs, _mode, _hidden, _proj, layers, _first, bidirectional):
    if len(weights) != stride * layers * (1 + bidirectional):
        raise RuntimeError("params_from.size(0) == params_to.size(0): number of layers mismatch")
    buffer, start = torch.cat([weight.detach().flatten() for weight in weights]), 0
    for weight in weights:
        weight.set_(buffer.untyped_storage(), start, weight.shape)
        start += weight.numel()
    return buffer


def forward_kernel(x, weights, stride, buffer, hx, cx, *options):
    states, seed = [hx] if cx is None else [hx, cx], next(dropout_seeds)

    @torch.no_grad()
    def work():
        return [r.clone() for r in compute(x, weights, stride, states, Options(*options), seed)]

    output, hy, *cy = on_a_new_thread(work)
    return output, hy, cy[0] if cy else torch.empty(0), torch.tensor([seed]), buffer


def backward_kernel(x, weights, stride, _buffer, hx, cx, _output, *rest):
    gradients, options, reserve = rest[:3], Options(*rest[3:-2]), rest[-2]
    if not options.train:
        raise RuntimeError("cudnn RNN backward can only be called in training mode")
    states = [hx] if cx is None else [hx, cx]

    def work():
        inputs = [each.detach().clone().requires_grad_() for each in (x, *states, *weights)]
        own_states, own_weights = inputs[1 : -len(weights)], inputs[-len(weights) :]
        results = compute(inputs[0], own_weights, stride, own_states, options, int(reserve))
        pairs = [(r, g.detach()) for r, g in zip(results, gradients, strict=False) if g is not None]
        used, given = zip(*pairs, strict=True)
        # Not `autograd.grad`, which a recording would take for a pass of the script's.
        engine = torch.autograd.Variable._execution_engine
        found = engine.run_backward(used, given, False, False, tuple(inputs), True, False)
        return [torch.zeros_like(i) if g is None else g for i, g in zip(inputs, found, strict=True)]

    found = on_a_new_thread(work)
    cell = torch.empty(0) if cx is None else found[2]
    return found[0], found[1], cell, found[-len(weights) :]


def dispatch(kind, overload, x, *args):
    """What `torch.gru` and its kin do with a CUDA tensor."""
    if not torch.backends.cudnn.enabled or not x.numel():
        return getattr(getattr(aten, kind), overload)._op_dk(PLAIN, x, *args)
    if overload == "data":
        sizes, args = args[0].tolist(), (*args[1:], False)
    else:
        sizes = []
    state, weights, biases, layers, dropout, train, bidirectional, batch_first = args
    hx, cx = state if kind == "lstm" else (state, None)
    with torch._C.DisableTorchFunction():
        hidden = (hx if cx is None else cx).size(2)
        projected = 0 if hidden == hx.size(2) else hx.size(2)
        stride = (4 if biases else 2) + bool(projected)
        buffer = x.new_empty(0).set_(weights[0].untyped_storage())
        shape = KINDS.index(kind), hidden, projected, layers, batch_first
        options = Options(*shape, dropout, train, bidirectional, sizes)
        results = aten._cudnn_rnn.default(x, weights, stride, buffer, hx, cx, *options)
    return results[: 2 if cx is None else 3]


library = torch.library.Library("aten", "IMPL")
with warnings.catch_warnings(action="ignore"):
    library.impl("_cudnn_rnn_flatten_weight", flatten_kernel, "CPU")
    library.impl("_cudnn_rnn", forward_kernel, "CPU")
    library.impl("_cudnn_rnn_backward", backward_kernel, "CPU")
    for kind, overload in itertools.product(KINDS, ["input", "data"]):
        library.impl(f"{kind}.{overload}", partial(dispatch, kind, overload), "AutogradCPU")

torch.backends.mkldnn.enabled = False
Tensor.is_cuda, Tensor.is_cpu = True, False
Tensor.cuda = lambda tensor, *_, **__: tensor
torch.cuda.is_initialized = lambda: True
torch.cuda.is_current_stream_capturing = lambda: False
# What `RNNBase.flatten_parameters` asks before it calls cuDNN.
torch.backends.cudnn.is_acceptable = lambda tensor: (
    torch.backends.cudnn.enabled and tensor.dtype in torch.backends.cudnn.CUDNN_TENSOR_DTYPES
)
torch.backends.cudnn.rnn.get_cudnn_mode = lambda mode: KINDS.index(mode.lower())
torch._use_cudnn_rnn_flatten_weight = lambda: True
