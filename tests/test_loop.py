"""The training step: against a textbook loop, compiled, and on a GPU."""

import copy

import pytest
import torch
from torch._dynamo.utils import counters
from torch.nn.functional import batch_norm, cross_entropy
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import twofold
from twofold.device.compilation import should_compile
from twofold.device.cpu_backend import batch_last_conv2d, fusable_batch_norm
from twofold.device.hardware import Hardware
from twofold.training.fit import start_trainer

from helpers import completed, network_of, stopped_after, train

OWN = {"optimizer.name": "muon", "optimizer.learning_rate": 0.01, "average": 0.3}
OWN |= {f"augment.{key}": 0.1 for key in ("shift", "elastic", "colour", "solarize", "erase")}


def make_trainer(device="cpu", count=32, **settings):
    defaults = {"model": "cifar-resnet20", "method": "dpl+dpm", "batch_size": 8}
    defaults |= {"input.size": [8, 8], "compile": "never", "precision": "float32"}
    recipe = completed("dpn-cifar", **defaults | settings)
    network, split = network_of(recipe, 4, count, device)
    return start_trainer(network, recipe, split, [], memory=1)


def run(trainer, epoch=0):
    return trainer.epoch(epoch)


def test_epochs_equal_a_textbook_loop():
    settings = {"method": "plain", "augment.crop": "center", "augment.pad": 0, "epochs": 2}
    settings |= {"augment.flip": False, "optimizer.clip_norm": 1.0, "model": "cifar-nin"}
    trainer = make_trainer(**settings)
    for module in trainer.model.modules():
        module.p = 0.0  # no dropout
    model = copy.deepcopy(trainer.model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1], 0.2)
    images = trainer.feed.block.permute(0, 3, 1, 2).float()
    std, mean = torch.std_mean(images, (0, 2, 3), correction=0, keepdim=True)
    for epoch in range(2):
        losses = []
        for rows in trainer.plan.epoch(epoch)[0]:
            losses.append(cross_entropy(model((images[rows] - mean) / std), trainer.targets[rows]))
            optimizer.zero_grad()
            losses[-1].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        schedule.step()
        assert run(trainer, epoch)["loss"] == pytest.approx(sum(losses).item() / 4, rel=1e-3)
    assert_close(trainer.model.state_dict(), model.state_dict(), rtol=0, atol=1e-3)


def test_alternate_flips_mirror_each_image_in_every_other_epoch():
    feed, rows = make_trainer(**{"augment.alternate": True}).feed, torch.randperm(32)
    first, second = (feed.draw(rows, 0, epoch)[:, 0] < 0.5 for epoch in range(2))
    assert first.sum() == 16
    assert torch.equal(first, ~second)


def test_a_run_that_is_unmixed_throughout_is_a_plain_one():
    plain, dpl = (
        make_trainer(method="plain"),
        make_trainer(method="dpl", **{"schedule.unmixed": 1.0}),
    )
    assert run(dpl)["loss"] == pytest.approx(run(plain)["loss"], rel=1e-3)


def test_every_method_starts_from_the_same_backbone():
    plain, both = (make_trainer(method=name).model.state_dict() for name in ("plain", "dpl+dpm"))
    assert_close({key: both[key] for key in plain}, dict(plain), rtol=0, atol=0)


@pytest.mark.parametrize("own", [{}, OWN])
def test_a_step_reads_no_value_back(own):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            tags.update(function.tags if function is not torch.ops.aten.index.Tensor else [])
            return function(*args, **(kwargs or {}))

    trainer, tags = make_trainer(**{"optimizer.clip_norm": 5.0, **own}), set()
    run(trainer)
    mix, draws = trainer.objective.dpl.draw(8), torch.rand(8, 5)
    with Watch():
        trainer.step(trainer.feed.block[:8], torch.arange(8), draws, mix, 1.0)
    assert torch.Tag.pointwise in tags
    assert not tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@pytest.mark.parametrize("training", [True, False])
def test_the_fusable_batch_norm_is_torchs(training):
    inputs = [torch.randn(s, dtype=torch.float64) + 3 for s in [(5, 4, 3, 2), (4,), (4,)]]
    x, weight, bias = (tensor.requires_grad_() for tensor in inputs)
    upstream, results = torch.randn_like(x), []
    for function in (fusable_batch_norm, batch_norm):
        mean, variance = torch.zeros(4).double(), torch.ones(4).double()
        y = function(x, mean, variance, weight, bias, training, 0.3, 1e-3)
        results.append([y, mean, variance, *torch.autograd.grad(y, inputs, upstream)])
    assert_close(*results, rtol=0, atol=1e-11)


@pytest.mark.parametrize("size", [(4, 4), (7, 5), (1, 6), (20, 20)])
@pytest.mark.parametrize(
    "geometry", [((1, 1), (1, 1), (1, 1)), ((2, 1), (2, 0), (2, 1)), ((1, 1), "same", (1, 1))]
)
def test_the_batch_last_convolution_is_torchs(size, geometry):
    shapes = [(5, 4, *size), (6, 4, 3, 3), (6,)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    outputs = [convolve(*inputs, *geometry) for convolve in (batch_last_conv2d, torch.conv2d)]
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(output.sin().sum(), inputs) for output in outputs))


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("split", [2, None])
def test_a_compiled_epoch_equals_an_eager_one_with_one_graph_for_all_batch_sizes(device, split):
    settings = {
        "sampler.classes_per_batch": split,
        "optimizer.learning_rate": 1e-4,
        "batch_size": 32,
    }
    settings |= {"dpm.units": {"stage[12].0": ["branch.conv*"]}, "dpm.min_hidden": 4}
    eager, compiled = (
        make_trainer(device, 192, compile=c, **settings) for c in ("never", "always")
    )
    assert len({len(rows) for rows in eager.plan.epoch(0)[0]}) > (2 if split else 0)
    start = copy.deepcopy(eager.model.state_dict())
    counters.clear()
    for epoch in range(2):  # by the second, CUDA has recorded some sizes
        assert run(compiled, epoch)["loss"] == pytest.approx(run(eager, epoch)["loss"], rel=5e-3)
    assert counters["stats"]["unique_graphs"] == 1
    for key, expected in eager.model.state_dict().items():
        error, change = compiled.model.state_dict()[key] - expected, expected - start[key]
        assert error.double().norm() <= 0.2 * change.double().norm() + 1e-6, key


def test_only_long_runs_compile_and_a_missing_compiler_is_no_obstacle(monkeypatch):
    def compiles(name, steps):
        return should_compile(
            "auto", twofold.create_model(name), (3, 32, 32), torch.device("cpu"), steps
        )

    assert [compiles("cifar-resnet20", steps) for steps in (2400, 80_000)] == [False, True]
    assert [compiles("cifar-resnet18", steps) for steps in (400, 2400)] == [False, True]
    assert not compiles("lenet5", 80_000)
    assert [compiles(name, 80_000) for name in ("compact-deep", "compact-fine")] == [True, False]
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not compiles("cifar-resnet20", 80_000)


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [((9, 0), torch.bfloat16), ((7, 5), torch.float16), ((6, 1), torch.float32)],
)
def test_cuda_comes_first_at_its_native_precision(capability, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_60", "sm_75", "sm_90"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert Hardware.choose() == Hardware(torch.device("cuda"), dtype)


def test_a_cpu_without_native_bfloat16_uses_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert Hardware.choose("cpu").dtype == torch.float32


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.parametrize("compiled", ["never", "always"])
def test_cuda_steps_never_wait_for_the_device(compiled, precision):
    trainer = make_trainer("cuda", 64, compile=compiled, precision=precision)
    run(trainer)
    steps = []

    def watch(_):
        steps.append(None)
        torch.cuda.set_sync_debug_mode("error" if len(steps) < 8 else "default")

    try:
        entry = trainer.epoch(1, watch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(steps) == 8
    assert 0 < entry["loss"] < 100


@pytest.mark.gpu
def test_a_cuda_run_resumes_learns_and_opens_on_a_cpu(digits, tmp_path):
    with stopped_after(30) as on_epoch:
        train(digits, tmp_path, method="dpl+dpm", epochs=60, device="cuda", on_epoch=on_epoch)
    assert twofold.train(digits, tmp_path, resume=True).test.accuracy >= 0.9
    assert twofold.evaluate(tmp_path, digits, device="cpu").accuracy >= 0.9


@pytest.fixture
def deterministic_cudnn():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield


@pytest.mark.gpu
@pytest.mark.usefixtures("deterministic_cudnn")
@pytest.mark.parametrize(
    "settings",
    [
        {"sampler.classes_per_batch": 2},
        {"optimizer.name": "adam", "optimizer.learning_rate": 1e-3, "precision": "float16"},
        {"model": "cifar-nin", "precision": "bfloat16"},  # dropout and clipping
        {"model": "compact-small", "input.size": [16, 16], **OWN},
    ],
)
def test_replayed_graphs_train_as_launched_steps_do(settings):
    settings = {**settings, "schedule.warmup_epochs": 2.0}  # a new rate at every step
    replayed, launched = (make_trainer("cuda", 100, **settings) for _ in range(2))
    launched.update.recordings = NeverSeen()
    for epoch in range(3):
        assert run(replayed, epoch)["loss"] == pytest.approx(run(launched, epoch)["loss"], rel=1e-5)
    sizes = {len(rows) for epoch in range(3) for rows in replayed.plan.epoch(epoch)[0]}
    assert any(replayed.update.recordings.values())
    assert len(replayed.update.recordings) == len(sizes)
    assert_close(replayed.model.state_dict(), launched.model.state_dict(), rtol=0, atol=1e-5)


class NeverSeen(dict):
    def __contains__(self, _):
        return False
