import pytest
import torch
from scipy import stats

from twofold import load_recipe
from twofold.data.sources.any_source import read_table
from twofold.recipes.recipe import BUILT_IN, recipe_text, to_toml, with_settings

from helpers import completed, network_of, refused

# Optimizer, batch, epochs, rate, drops, factor, weight decay.
PAPERS = {
    "dpl-cifar": ("sgd", 128, 300, 0.1, (150, 225), 0.1, 5e-4),
    "dpl-fi8": ("sgd", 128, 90, 0.1, (30, 60), 0.1, 1e-4),
    "dpl-mnist": ("adam", 128, 500, 1e-3, (), 0.1, 0),
    "dpl-speech": ("sgd", 100, 100, 1e-3, (50,), 0.1, 0),
    "dpn-cifar": ("sgd", 128, 200, 0.1, (60, 120, 160), 0.2, 5e-4),
    "dpn-cinic": ("sgd", 128, 300, 0.1, (), 0.1, 1e-4),
    "dpn-imagenet": ("sgd", 256, 100, 0.1, (30, 60, 90), 0.1, 1e-4),
}


@pytest.mark.parametrize("name", sorted({*BUILT_IN, *PAPERS}))
def test_recipes_hold_the_papers_values_and_survive_writing(name, tmp_path):
    r = load_recipe(name)
    o, s = r.optimizer, r.schedule
    found = o.name, r.batch_size, r.epochs, o.learning_rate, s.drops, s.factor, o.weight_decay
    assert found == PAPERS[name]
    assert r.method == {"dpl": "dpl", "dpn": "dpm"}[name[:3]]
    assert r.dpm.weight == (0.01 if name == "dpn-imagenet" else 0.1)
    (tmp_path / "copy.toml").write_text(to_toml(r))
    assert load_recipe(tmp_path / "copy.toml") == r


@pytest.mark.parametrize(
    ("name", "scheduler"),
    [
        ("dpn-cifar", lambda o: torch.optim.lr_scheduler.MultiStepLR(o, [60, 120, 160], 0.2)),
        ("dpn-cinic", lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 300)),
    ],
)
def test_schedules_equal_torchs(name, scheduler):
    recipe, optimizer = load_recipe(name), torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = scheduler(optimizer)
    for epoch in range(recipe.epochs):
        expected = scheduler.get_last_lr()[0]
        assert recipe.schedule.scale(epoch, recipe.epochs, 0.5) == pytest.approx(expected)
        optimizer.step()
        scheduler.step()


def test_warm_up_rises_by_the_step():
    schedule = with_settings(load_recipe("dpl-cifar"), {"schedule.warmup_epochs": 2}).schedule
    assert [schedule.scale(e, 300, p) for e, p in [(0, 0.5), (1, 0.5), (2, 0.1)]] == [0.25, 0.75, 1]


@pytest.mark.parametrize(("epochs", "drops"), [(20, (10, 15)), (2, (1,)), (1, ())])
def test_fewer_epochs_bring_the_drops_forward(epochs, drops):
    assert with_settings(load_recipe("dpl-cifar"), {"epochs": epochs}).schedule.drops == drops


def test_only_runs_with_dpms_split_their_batches_unless_asked():
    recipe = load_recipe("dpn-cifar")
    changes = [{}, {"method": "plain"}, {"method": "plain", "sampler.without_dpm": True}]
    assert [with_settings(recipe, c).classes_per_batch for c in changes] == [25, None, 25]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("momentum", "momentun", "unknown key 'optimizer.momentun'.*mean 'optimizer.momentum'"),
        ("[schedule]", "[shedule]", "unknown key 'shedule'"),
        ("epochs = 200", 'epochs = "200"', "epochs should be a valid integer, not '200'"),
        ("epochs = 200", "epochs = true", "epochs should be a valid integer"),
        ("epochs = 200", "", "epochs is missing"),
        ("epochs = 200", "epochs = 100", r"schedule.drops must be below epochs \(100\)"),
        ("rate = 0.1", "rate = -1", "optimizer.learning_rate must be above 0, not -1"),
        ("rate = 0.1", "rate = nan", "optimizer.learning_rate should be a finite number"),
        ("rate = 0.1", "rate = 0,1", r"my\.toml.*line 19"),
        ('"dpm"', '"dpn"', r"method should be 'plain', 'dpl', .* or 'se', not 'dpn'"),
        ("weight = 0.1", "categories = 1", "dpm.categories must be 2 or more"),
        ("weight = 0.1", "wieght = 0.1", "unknown key 'dpm.wieght'"),
    ],
)
def test_a_fault_in_a_file_is_named(old, new, message, tmp_path):
    (tmp_path / "my.toml").write_text(recipe_text("dpn-cifar").replace(old, new))
    with refused(message):
        load_recipe(tmp_path / "my.toml")


@pytest.mark.parametrize("epochs", [0, -3])
def test_a_bad_override_is_named(epochs):
    with refused("epochs must be above 0"):
        with_settings(load_recipe("dpl-cifar"), {"epochs": epochs})


def test_a_file_saved_by_notepad_is_the_same_recipe(tmp_path):
    path = tmp_path / "my.toml"
    path.write_bytes(recipe_text("dpl-cifar").replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_recipe(path) == load_recipe("dpl-cifar")


def test_the_dpl_papers_recipe_starts_scales_uniformly_and_then_needs_no_clipping(digits):
    table, small = read_table(digits), {"model": "cifar-preact18", "input.size": [8, 8]}
    recipe = completed("dpl-cifar", table, **small)
    model = network_of(recipe, 3)[0].classifier.backbone
    scales = torch.cat([m.weight for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)])
    assert stats.kstest(scales.detach(), "uniform").pvalue > 0.01
    assert recipe.optimizer.clip_norm is None
    assert completed("dpl-cifar", table, **small, init="default").optimizer.clip_norm == 5
