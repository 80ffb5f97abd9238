"""An attached model among the rest of PyTorch."""

from functools import partial

import onnxruntime
import pytest
import timm
import torch
from torch import distributed, nn
from torch.nn.functional import cross_entropy, multi_margin_loss, one_hot
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint_sequential

import twofold
from twofold import DPM, Mix

from families import make_repeatable_
from helpers import gradients, refused

MODELS = {
    "resnet": partial(timm.create_model, "test_resnet"),
    "efficientnet": partial(timm.create_model, "test_efficientnet"),
    "convnext": partial(timm.create_model, "test_convnext", conv_mlp=False),
    "densenet": partial(timm.models.DenseNet, growth_rate=8, block_config=(2, 2, 2)),
}
EACH_MODEL = pytest.mark.parametrize("name", MODELS)


def attached(name="resnet", dtype=torch.float64, **options):
    torch.manual_seed(0)
    model = make_repeatable_(MODELS[name](num_classes=5)).to(dtype)
    options = {"dpl": True, "dpm": DPM(min_hidden=8, standardize=True), "init": "paper", **options}
    return twofold.attach_(model, batch(dtype=dtype)[0], **options)


def batch(seed=0, dtype=torch.float64, size=4):
    generator = torch.Generator().manual_seed(seed)
    images = torch.randn(size, 3, 48, 48, generator=generator).to(dtype)
    return (
        images,
        torch.randint(3, (size,), generator=generator),
        twofold.DPL().draw(size, generator),
    )


def gradients_of(objective, call=None, seeds=(0,), dtype=torch.float64):
    objective.zero_grad()
    call = objective if call is None else call
    sum(call(*batch(seed, dtype)).loss for seed in seeds).backward()
    return gradients(objective)


def test_soft_labels_equal_hard_ones():
    objective, (images, labels, mix) = attached(), batch()
    soft = one_hot(labels, 5).double()
    assert_close(objective(images, soft, mix).terms, objective(images, labels, mix).terms)


@pytest.mark.parametrize(
    ("options", "criterion"),
    [
        ({"label_smoothing": 0.1}, partial(cross_entropy, label_smoothing=0.1)),
        (
            {"class_weights": torch.arange(1.0, 6)},
            nn.CrossEntropyLoss(torch.arange(1.0, 6).double()),
        ),
        ({"criterion": multi_margin_loss}, multi_margin_loss),
    ],
)
def test_the_criterion_applies_to_both_labels(options, criterion):
    images, labels, _ = batch()
    pairing = torch.tensor([1, 2, 3, 0])
    outcome = attached(**options)(images, labels, Mix(0.25, pairing))
    first, second = (criterion(outcome.logits, y) for y in (labels, labels[pairing]))
    assert_close(outcome.terms["classification"], 0.25 * first + 0.75 * second)


def test_a_criterion_that_would_ignore_smoothing_is_refused():
    with refused("would ignore label_smoothing"):
        attached(criterion=multi_margin_loss, label_smoothing=0.1)


@EACH_MODEL
def test_checkpointing_gives_the_same_gradients_with_two_forwards_before_one_backward(name):
    objective = attached(name)
    expected = gradients_of(objective, seeds=(0, 1))
    objective.model.set_grad_checkpointing()
    assert_close(gradients_of(objective, seeds=(0, 1)), expected)
    images = batch()[0]
    assert_close(objective.model(images), attached(name).model(images))  # no mix is left behind


def test_accumulated_gradients_are_the_sum():
    objective = attached()
    expected = gradients_of(objective, seeds=(0, 1))
    objective.zero_grad()
    for seed in (0, 1):
        objective(*batch(seed)).loss.backward()
    assert_close(gradients(objective), expected)


class Segments(nn.Sequential):
    reentrant = None

    def forward(self, x):
        if self.reentrant is None:
            return super().forward(x)
        return checkpoint_sequential(
            list(self), 2, x.requires_grad_(), use_reentrant=self.reentrant
        )


def test_reentrant_checkpointing_serves_dpl_and_is_refused_for_dpm():
    def objective(**methods):
        model = Segments(*twofold.create_model("cifar-resnet20"), nn.Identity()).double()
        return twofold.attach_(model, batch()[0], **methods)

    mixing, deciding = objective(dpl=twofold.DPL(cut="1")), objective(dpm=True)
    expected = gradients_of(mixing)
    mixing.model.reentrant = deciding.model.reentrant = True
    assert_close(gradients_of(mixing), expected)
    with refused("use_reentrant=False"):
        deciding(*batch()[:2])


def test_a_cut_that_no_longer_runs_raises():
    objective = attached(dpm=False, dpl=twofold.DPL(cut="maxpool"))
    objective.model.maxpool = nn.MaxPool2d(3, 2, 1)
    with refused("cut ran 0 times"):
        objective(*batch())


@EACH_MODEL
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_autocast_and_layout_keep_the_losses(name, layout):
    objective, (images, labels, mix) = attached(name, torch.float32), batch(dtype=torch.float32)
    expected = objective(images, labels, mix)
    with torch.autocast("cpu"):
        outcome = objective.to(memory_format=layout)(images.to(memory_format=layout), labels, mix)
    outcome.loss.backward()
    assert_close(outcome.terms, expected.terms, rtol=0.05, atol=0.01)
    assert all(gradient.isfinite().all() for gradient in gradients(objective).values())


def test_an_average_of_weights_has_its_own_modules():
    objective, images = attached(), batch()[0]
    gradients_of(objective)
    average = timm.utils.ModelEmaV3(objective.model, decay=0.5)
    before = average.module(images)
    torch.optim.SGD(objective.parameters(), 0.1).step()
    assert torch.equal(average.module(images), before)
    for _ in range(60):
        average.update(objective.model)
    assert_close(average.module(images), objective.model.eval()(images))


@pytest.mark.parametrize("name", ["resnet", "convnext"])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_one_compiled_graph_gives_the_same_gradients_after_a_plain_twin(name, checkpointing):
    switch = {"skip_fwd_side_effects_in_bwd_under_checkpoint": True} if checkpointing else {}
    if not all(hasattr(torch._dynamo.config, name) for name in switch):
        pytest.skip("torch 2.9 cannot compile DPMs under activation checkpointing")
    torch.compiler.reset()
    compile_whole = partial(torch.compile, fullgraph=True, backend="aot_eager")
    compile_whole(MODELS[name](num_classes=5).double())(batch()[0])
    objective = attached(name)
    expected = gradients_of(objective)
    objective.model.set_grad_checkpointing(checkpointing)
    with torch._dynamo.config.patch(switch):
        assert_close(gradients_of(objective, compile_whole(objective)), expected)


def test_a_compiled_objective_draws_a_new_mix_each_step_and_the_model_compiles_alone():
    torch.compiler.reset()
    objective = attached(dtype=torch.float32, dpm=DPM(units=["layer1.0"]))
    images, labels, _ = batch(dtype=torch.float32)
    compiled = torch.compile(objective, fullgraph=True)
    first, second = compiled(images, labels), compiled(images, labels)
    assert first.mix.lam != second.mix.lam
    assert_close(second.loss, objective(images, labels, second.mix).loss, rtol=1e-4, atol=0)
    alone = torch.compile(objective.model.eval(), fullgraph=True, backend="aot_eager")
    assert_close(alone(images), objective.model(images))
    with refused("attach to the bare model first"):
        twofold.attach_(torch.compile(nn.Linear(2, 2)), torch.zeros(2, 2), dpl=True)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["efficientnet", "convnext", "resnet"])
def test_exported_models_agree_at_another_batch_size(name, tmp_path):
    objective = attached(name, torch.float32)
    gradients_of(objective, dtype=torch.float32)
    model, images = objective.model.eval(), batch(1, torch.float32, size=7)[0]
    program = torch.export.export(
        model, (images[:3],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    assert_close(program.module()(images), model(images))
    torch.onnx.export(program, f=tmp_path / "model.onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    assert_close(torch.from_numpy(found), model(images), rtol=1e-4, atol=1e-4)


def one_rank(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    mistaken = attached()
    wrapped_model = DistributedDataParallel(mistaken.model)
    with refused("Wrap the objective"):
        mistaken(*batch())
    del wrapped_model
    objective = attached()
    objective.global_batch = False  # test_ranks.py has the default
    wrapped = DistributedDataParallel(objective)
    for _ in range(2):  # a weight without a gradient would fail the second step
        found = gradients_of(objective, wrapped, seeds=[rank])
    torch.save(found, folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_average_their_gradients(tmp_path):
    torch.multiprocessing.spawn(one_rank, (tmp_path,), nprocs=2)
    total = gradients_of(attached(), seeds=(0, 1))
    for rank in (0, 1):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), {k: v / 2 for k, v in total.items()})
