"""Small programs, each with what it does on CUDA: None, or the words of its error.

Each runs after `SETUP`. The expectations were read from torch's source, not from a GPU.
"""

SETUP = """
import copy, io, pickle, warnings
import numpy as np
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.data import DataLoader, TensorDataset

cpu, gpu = torch.ones(2, 3), torch.ones(2, 3, device="cuda")
index = torch.tensor([1, 0])
layer = nn.Linear(3, 3).cuda()

def reloaded(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)

def train(optimizer):
    layer(gpu).sum().backward()
    nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
    optimizer.step()
    return optimizer

def scaled_step(scaler, autocast):
    optimizer, before = torch.optim.SGD(layer.parameters(), 0.1), layer.weight.clone()
    with autocast:
        out = layer(gpu)
        loss = F.mse_loss(out, gpu) / 100
    assert (out.dtype, loss.dtype) == (torch.float16, torch.float32) and out.is_cuda
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2**16 and not layer.weight.equal(before)
"""
MIXED = "same device"
NUMPY = "to numpy"

PROGRAMS = {
    # Where tensors are
    "moves": (
        """
        x = torch.ones(2, requires_grad=True)
        y = x.cuda()
        assert y.is_cuda and not x.is_cuda and not y.is_leaf and y.cuda() is y
        assert str(y.device) == "cuda:0" and y.get_device() == 0 and not y.cpu().is_cuda
        made = [
            x.to("cuda"), x.to(torch.device("cuda:0"), torch.double), x.to(y), x.to(device=0),
            x.type_as(y), x.type(y.type()), x.type(torch.cuda.LongTensor), y.type(torch.int64),
            x.pin_memory().to("cuda", non_blocking=True), nn.Linear(2, 2).to(y).weight,
        ]
        assert all(each.is_cuda for each in made) and made[1].dtype == torch.double
        back = [y.type(torch.FloatTensor), y.type_as(x), y.to(x), layer.cpu().weight]
        assert not any(each.is_cuda for each in back)
        """,
        None,
    ),
    "factories": (
        """
        made = [
            torch.zeros(2, device=gpu.device), torch.ones_like(gpu), gpu.new_zeros(1),
            gpu.new_tensor([1]), torch.as_tensor(cpu, device="cuda"), torch.as_tensor(gpu),
            torch.cuda.FloatTensor(2), nn.Linear(3, 2, device="cuda")(gpu),
            torch.rand(1, device="cuda", generator=torch.Generator(device="cuda")),
        ]
        assert all(each.is_cuda for each in made) and not cpu.is_cuda
        count = gpu.sum().long()
        others = [
            torch.ones_like(gpu, device="cpu"), torch.as_tensor(gpu, device="cpu"),
            torch.arange(count), torch.zeros(count), torch.tensor([count, count]),
        ]
        assert not any(each.is_cuda for each in others) and gpu.is_cuda
        """,
        None,
    ),
    "views": (
        """
        assert gpu.T.is_cuda and gpu[0].is_cuda and gpu.data.is_cuda and gpu.mul_(2).is_cuda
        assert not cpu.view_as(gpu).is_cuda and not cpu[0].expand_as(gpu).is_cuda
        assert not cpu.T.reshape_as(gpu).is_cuda
        """,
        None,
    ),
    "default-device": (
        """
        with torch.device("cuda"):
            assert torch.ones(1).is_cuda and not torch.ones(1, device="cpu").is_cuda
        torch.set_default_device("cuda")
        assert nn.Linear(3, 1)(gpu).is_cuda and not torch.from_numpy(np.ones(1)).is_cuda
        torch.set_default_device(None)
        assert not torch.ones(1).is_cuda
        """,
        None,
    ),
    "queries": (
        """
        assert torch.cuda.get_device_properties(0).total_memory > 0
        assert torch.accelerator.current_accelerator().type == "cuda"
        with torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.current_stream().synchronize()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        """,
        None,
    ),
    "prefetching": (
        """
        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            batch = cpu.pin_memory().cuda(non_blocking=True)
        done = side.record_event()
        done.wait()
        torch.cuda.current_stream().wait_stream(side)
        batch.record_stream(torch.cuda.current_stream())
        side.synchronize()
        assert done.query() and side.query()
        """,
        None,
    ),
    "housekeeping": (
        """
        torch.cuda.set_rng_state(torch.cuda.get_rng_state())
        with torch.random.fork_rng(devices=[0]), torch.cuda.nvtx.range("step"):
            torch.cuda.initial_seed()
        torch.cuda.ipc_collect()
        torch.accelerator.empty_cache()
        """,
        None,
    ),
    "legacy-types": (
        """
        kind = torch.cuda.FloatTensor
        assert isinstance(gpu, kind) and not isinstance(cpu, kind)
        assert not isinstance(gpu.long(), kind) and kind([1.0], device="cuda").is_cuda
        """,
        None,
    ),
    "gradients": (
        """
        x, seen = cpu.requires_grad_(), []
        y = x.cuda()
        y.register_hook(seen.append)
        layer.register_full_backward_hook(lambda _, inner, outer: seen.append(outer[0] * gpu))
        (slope,) = torch.autograd.grad(layer(y).sum(), y)
        layer(y).sum().backward()
        assert slope.is_cuda and layer.weight.grad.is_cuda and not x.grad.is_cuda
        assert len(seen) == 4 and all((each * gpu).is_cuda for each in seen)
        """,
        None,
    ),
    "custom-backward": (
        """
        class Same(torch.autograd.Function):
            forward = staticmethod(lambda ctx, v: v.clone())
            backward = staticmethod(lambda ctx, g: g * gpu * torch.ones(3, device=g.device))
        Same.apply(cpu.requires_grad_().cuda()).sum().backward()
        assert cpu.grad.equal(torch.ones(2, 3))
        """,
        None,
    ),
    "optimizer-state": (
        """
        first = train(torch.optim.Adam(layer.parameters()))
        saved = reloaded(first.state_dict(), map_location="cpu")
        resumed = torch.optim.Adam(layer.parameters())
        resumed.load_state_dict(saved)
        state = train(resumed).state[layer.weight]
        assert state["exp_avg"].is_cuda and not state["step"].is_cuda
        """,
        None,
    ),
    "copies": (
        """
        assert copy.deepcopy(layer).weight.is_cuda and copy.deepcopy(gpu).is_cuda
        assert not copy.deepcopy(cpu).is_cuda and pickle.loads(pickle.dumps(gpu)).is_cuda
        both = reloaded({"cpu": cpu * 2, "gpu": gpu * 3})
        assert both["gpu"].is_cuda and not both["cpu"].is_cuda
        assert reloaded(cpu, map_location="cuda").is_cuda
        assert not reloaded(gpu, map_location="cpu").is_cuda
        assert not reloaded(gpu, map_location=lambda storage, _: storage).is_cuda
        moved = reloaded(cpu, map_location=lambda storage, _: storage.cuda(0))
        assert moved.is_cuda and moved.equal(gpu)
        """,
        None,
    ),
    "lazy-and-sparse": (
        """
        assert nn.LazyLinear(2).cuda()(gpu).is_cuda
        assert torch.sparse.mm(torch.eye(2).to_sparse().cuda(), gpu).is_cuda
        """,
        None,
    ),
    "data-parallel": ("assert nn.DataParallel(nn.Linear(3, 1), [0])(cpu).is_cuda", None),
    "pinned-batches": (
        """
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*no accelerator")
            ((batch,),) = DataLoader(TensorDataset(cpu), 2, pin_memory=True)
        assert not batch.is_cuda
        """,
        None,
    ),
    "amp": ('scaled_step(torch.amp.GradScaler("cuda"), torch.autocast("cuda"))', None),
    "amp-old": ("scaled_step(torch.cuda.amp.GradScaler(), torch.cuda.amp.autocast())", None),
    "amp-dtypes": (
        """
        with torch.autocast("cuda", dtype=torch.bfloat16):
            assert torch.is_autocast_enabled() and layer(gpu.half()).dtype == torch.bfloat16
            assert layer(gpu).softmax(1).dtype == (cpu @ cpu.T).dtype == torch.float32
            out = torch.utils.checkpoint.checkpoint(layer, gpu, use_reentrant=False)
        out.sum().backward()
        """,
        None,
    ),
    "amp-checkpoint": (
        """
        block, gradients = nn.Sequential(layer, nn.GELU(), layer), []
        def wrapped(reentrant):
            return lambda v: torch.utils.checkpoint.checkpoint(block, v, use_reentrant=reentrant)
        for run in (block, wrapped(False), wrapped(True)):
            with torch.autocast("cuda"):
                out = run(layer(gpu))
            layer.zero_grad()
            out.float().sum().backward()
            gradients.append(layer.weight.grad)
        assert all(each.allclose(gradients[0], rtol=0.01, atol=0.01) for each in gradients)
        """,
        None,
    ),
    "amp-custom-function": (
        """
        class Product(torch.autograd.Function):
            @staticmethod
            @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
            def forward(ctx, v):
                return v @ gpu.T
        with torch.autocast("cuda"):
            assert Product.apply(layer(gpu)).dtype == torch.float32
        """,
        None,
    ),
    "amp-saves-its-casts": (
        """
        with torch.autocast("cuda"):
            out = layer(gpu) + nn.GRU(3, 3).cuda()(gpu)[0]
        gpu += 1
        out.sum().backward()
        """,
        None,
    ),
    # What torch moves by itself
    "averaged-on-the-cpu": (
        """
        from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn, get_ema_multi_avg_fn
        for options in [{}, {"avg_fn": get_ema_avg_fn()}, {"multi_avg_fn": get_ema_multi_avg_fn()}]:
            for source, target in [(layer, "cpu"), (nn.Linear(3, 3), "cuda")]:
                mean = AveragedModel(source, torch.device(target), **options)
                for _ in range(3):
                    mean.update_parameters(source)
                assert mean.module.weight.device.type == target
        """,
        None,
    ),
    "compared-devices": (
        """
        torch.testing.assert_close(gpu, cpu, check_device=False)
        torch.testing.assert_close(gpu, gpu.clone())
        for a, b in [(cpu, gpu), (gpu, cpu)]:
            assert a.device != b.device and (a + b.to(a.device)).device == a.device
            assert (a + b.to(str(a.device)) + b.to(a.device.type)).device == a.device
        """,
        None,
    ),
    "split-model": (
        """
        first = nn.Linear(3, 3)
        weights = [*first.parameters(), *layer.parameters()]
        for foreach in (False, True):
            layer(first(cpu).cuda()).sum().backward()
            nn.utils.clip_grad_norm_(weights, 1.0, foreach=foreach)
            torch.optim.Adam(weights, foreach=foreach).step()
        assert nn.utils.clip_grad_norm_(layer.parameters(), 1.0).is_cuda
        """,
        None,
    ),
    "gradcheck": (
        """
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, v: v * 2)
            backward = staticmethod(lambda ctx, g: g * 2)
        for x in (cpu, gpu):
            assert torch.autograd.gradcheck(Twice.apply, x.double().requires_grad_())
        """,
        None,
    ),
    # What torch allows
    "cpu-scalars": (
        """
        two = torch.tensor(2.0)
        made = [gpu * two, two - gpu, gpu > two, gpu.add_(two), torch.where(gpu > 0, gpu, two)]
        assert all(each.is_cuda for each in made) and gpu.masked_fill(gpu > 0, two).is_cuda
        """,
        None,
    ),
    "cpu-indices": (
        """
        assert gpu[index].is_cuda and gpu[cpu > 0].is_cuda and not cpu[index.cuda()[0]].is_cuda
        gpu[index] = 0
        """,
        None,
    ),
    "copy": (
        """
        gpu[0], cpu[1] = cpu[0], gpu[1]
        assert gpu.copy_(cpu).is_cuda and not cpu.copy_(gpu).is_cuda
        layer.load_state_dict(nn.Linear(3, 3).state_dict())
        assert layer.weight.is_cuda
        """,
        None,
    ),
    "cpu-lengths": (
        """
        packed = pack_padded_sequence(gpu[:, :2, None], index + 1, enforce_sorted=False)
        assert not packed.to("cpu").data.is_cuda
        out, lengths = pad_packed_sequence(nn.GRU(1, 2).cuda()(packed)[0])
        assert out.is_cuda and not lengths.is_cuda and not packed.batch_sizes.is_cuda
        """,
        None,
    ),
    "ctc": (
        """
        scores = torch.randn(4, 2, 3).cuda().log_softmax(2)
        assert F.ctc_loss(scores, index[:, None] + 1, index + 3, index * 0 + 1).is_cuda
        """,
        None,
    ),
    "to-python": ("assert gpu.tolist() == gpu.numpy(force=True).tolist() and repr(gpu)", None),
    "distributions": (
        """
        normal = torch.distributions.Normal(gpu, 1.0)
        assert normal.log_prob(normal.sample() + normal.rsample() * gpu).is_cuda
        """,
        None,
    ),
    "caught": (
        """
        try:
            gpu.numpy()
        except TypeError:
            caught = True
        assert caught
        """,
        None,
    ),
    # What it does not
    "add": ("gpu + cpu", MIXED),
    "compare": ("gpu == cpu", MIXED),
    "one-element": ("gpu * torch.ones(1)", MIXED),
    "gpu-scalar": ("cpu * gpu.sum()", MIXED),
    "scalar-output": ("torch.tensor(0.0).add_(gpu.sum())", MIXED),
    "stacked-scalars": ("torch.stack([gpu.sum(), cpu.sum()])", MIXED),
    "cat": ("torch.cat([cpu, gpu])", MIXED),
    "linear": ("layer(cpu)", MIXED),
    "legacy-constructor": ("layer(torch.Tensor(2, 3))", MIXED),
    "embedding": ("nn.Embedding(2, 2).cuda()(index)", MIXED),
    "labels": ("F.cross_entropy(gpu, index)", MIXED),
    "mask": ("gpu.masked_fill(cpu > 0, 0)", MIXED),
    "gather": ("gpu.gather(1, index[:, None])", MIXED),
    "gpu-indices": ("cpu[index.cuda()]", MIXED),
    "indexed-write": ("gpu[index] = cpu", MIXED),
    "hidden-state": ("nn.GRU(3, 3).cuda()(gpu, cpu[:1])", MIXED),
    "gpu-lengths": ("pack_padded_sequence(gpu.T, index.cuda() + 1)", "1D CPU int64"),
    "numpy": ("gpu.numpy()", NUMPY),
    "asarray": ("np.asarray(gpu)", NUMPY),
    "gradient-to-numpy": ("layer(gpu).sum().backward()\nlayer.bias.grad.numpy()", NUMPY),
    "assigned-gradient": ("layer.bias.grad = cpu[0]", "assign a gradient"),
    "first-gradient": ("layer(gpu).backward(cpu)", "expected device"),
    "mask-in-a-hook": (
        "layer.bias.register_hook(lambda g: g * cpu[0])\nlayer(gpu).sum().backward()",
        MIXED,
    ),
    "stale-optimizer": (
        "optimizer = torch.optim.Adagrad(layer.cpu().parameters())\nlayer.cuda()\ntrain(optimizer)",
        MIXED,
    ),
    "pinned-gpu-data": ("next(iter(DataLoader(TensorDataset(gpu), pin_memory=True)))", "pinned"),
}
