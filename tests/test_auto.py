"""What `auto` chooses, and that its runs learn, repeat and resume."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import twofold
from twofold.data.sources.any_source import read_table
from twofold.data.splits import Selection
from twofold.media.defaults import PRETRAINED
from twofold.media.image.defaults import ImageDefaults
from twofold.media.image.mirroring import judge_mirroring
from twofold.media.image.modality import ImageInput
from twofold.media.sound.defaults import SoundDefaults
from twofold.recipes.auto import AutoRecipe
from twofold.recipes.duration import Counts, Rates
from twofold.training import timing

from helpers import (
    assert_same_weights,
    refused,
    sample_digits,
    stopped_after,
    store_of,
    write_digits,
    write_tones,
)

PHOTOS = ImageDefaults(height=3000, width=4000)
THUMBNAILS = ImageDefaults(height=32, width=32)
WORDS = SoundDefaults(seconds=0.8, rate=44_100)


def choose(
    data, effort="normal", model=None, pretrained=True, on_gpu=False, memory=2**31, count=1500
):
    return AutoRecipe(data, Counts(count, 0, 500), effort, model, None, pretrained, on_gpu, memory)


def auto(data, out, **options):
    return twofold.train(data, out, **{"device": "cpu", "quiet": True, "report": False, **options})


@pytest.mark.parametrize(
    ("data", "options", "model", "shape"),
    [
        (PHOTOS, {}, PRETRAINED, (3, 192, 256)),
        (replace(PHOTOS, is_grey=True), {}, PRETRAINED, (3, 192, 256)),
        (
            PHOTOS,
            {"model": "timm/vit_tiny_patch16_224"},
            "timm/vit_tiny_patch16_224",
            (3, 224, 224),
        ),
        (PHOTOS, {"pretrained": False}, "compact-photo", (3, 56, 72)),
        (THUMBNAILS, {}, PRETRAINED, (3, 192, 192)),
        (THUMBNAILS, {"pretrained": False}, "compact-fine-x4", (3, 32, 32)),
        (THUMBNAILS, {"count": 5000, "pretrained": False}, "compact-fine-x2", (3, 32, 32)),
        (THUMBNAILS, {"count": 9000, "pretrained": False}, "compact-fine", (3, 32, 32)),
        (replace(THUMBNAILS, is_grey=True), {}, "compact-small", (1, 32, 32)),
        (
            replace(THUMBNAILS, height=4, width=40),
            {"pretrained": False},
            "compact-fine-x4",
            (3, 16, 48),
        ),
        (WORDS, {}, "compact-sound", (1, 40, 101)),
        (replace(WORDS, seconds=600), {}, PRETRAINED, (3, 128, 501)),
    ],
)
def test_the_model_and_its_input_follow_the_data(data, options, model, shape):
    recipe = choose(data, **options).recipe()
    assert (recipe.model, recipe.modality.input_shape) == (model, shape)
    assert recipe.input.short_side is None  # no edge is cropped away


def test_dpl_is_on_only_where_it_was_seen_to_win():
    choices = [choose(PHOTOS), choose(THUMBNAILS), choose(WORDS), choose(PHOTOS, pretrained=False)]
    choices += [choose(PHOTOS, model="timm/resnet18"), choose(PHOTOS, "best")]
    assert [choice.recipe().method for choice in choices] == ["dpl", *["plain"] * 5]


def test_more_of_the_network_trains_on_thumbnails_where_the_time_allows():
    choices = [choose(THUMBNAILS), choose(THUMBNAILS, "quick"), choose(PHOTOS)]
    choices.append(choose(THUMBNAILS, count=50_000))
    assert [choice.recipe().tune.share for choice in choices] == [0.4, 0.18, 0.18, 0.18]


def test_long_recordings_are_trained_on_by_fresh_windows():
    assert [choose(replace(WORDS, seconds=s)).recipe().tune.views for s in (5, 30)] == [1, 0]


def test_a_model_gets_an_input_that_it_takes_or_is_refused():
    recipe = choose(THUMBNAILS, model="torchvision/alexnet", pretrained=False).recipe()
    assert recipe.input.size == (80, 80)
    with refused("vit_tiny_patch16_224 does not take this data, as 128x101"):
        choose(WORDS, model="timm/vit_tiny_patch16_224").recipe()


def test_the_papers_models_get_their_papers_recipes():
    assert choose(THUMBNAILS, model="cifar-resnet56").recipe() == "dpn-cifar"


def test_effort_time_and_memory_bound_the_choice():
    scratch = [
        choose(THUMBNAILS, effort, pretrained=False) for effort in ("quick", "normal", "best")
    ]
    quick, normal, best = (choice.recipe() for choice in scratch)
    assert quick.epochs < normal.epochs < best.epochs
    assert [scratch[0].within(macs, speed=1) for macs in (1e9, 2e14, 1e18)] == [quick, normal, best]
    assert choose(PHOTOS, memory=2**26).recipe().batch_size < choose(PHOTOS).recipe().batch_size
    assert choose(PHOTOS, on_gpu=True).recipe().tune.views == 0


def test_the_profile_comes_from_readable_training_samples(tmp_path):
    write_digits(tmp_path / "train", range(10))
    (tmp_path / "train" / "0" / "000.png").write_text("damaged")
    (tmp_path / "test" / "0").mkdir(parents=True)
    Image.new("RGB", (500, 500), "red").save(tmp_path / "test" / "0" / "red.png")
    table = read_table(tmp_path)
    assert Counts.expected(table, Selection(per_class=4)) == (12, 0, 1)
    assert ImageInput().defaults(table.training_examples()) == ImageDefaults(28, 28, is_grey=True)


def arrows(count, directions):
    """Coloured arrows of any size and place, pointing in one of these directions."""
    rng, pictures = np.random.default_rng(0), []
    for _ in range(count):
        picture = Image.new("RGB", (48, 48), tuple(rng.integers(0, 90, 3)))
        size, centre, sign = rng.uniform(6, 12), rng.uniform(14, 34, 2), rng.choice(directions)
        corners = np.array([[sign, 0], [-sign, 0.8], [-sign, -0.8]]) * size + centre
        ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), tuple(rng.integers(150, 255, 3)))
        pictures.append(picture)
    return np.array(pictures)


def symmetric(pixels, classes):
    modality = ImageInput(size=pixels.shape[1:3], channels=3)
    labels = torch.arange(classes).repeat_interleave(len(pixels) // classes)
    return judge_mirroring(store_of(pixels, modality), labels).is_safe


def test_only_classes_that_look_alike_in_a_mirror_are_mirrored():
    digits = sample_digits()[:, :40].reshape(-1, 28, 28, 1)
    tinted = (digits * np.random.default_rng(0).uniform(0.3, 1, (400, 1, 1, 3))).astype(np.uint8)
    assert not symmetric(tinted, 10)
    assert not symmetric(np.concatenate([arrows(40, [1]), arrows(40, [-1])]), 2)
    assert not symmetric(np.concatenate([*[arrows(40, [1, -1])] * 35, arrows(40, [1])]), 36)
    either_way = arrows(80, [1, -1])
    assert symmetric(np.concatenate([either_way[:40], 255 - either_way[40:]]), 2)
    assert not symmetric(either_way, 2)  # nothing shows that direction is not the difference
    assert not symmetric(arrows(8, [1, -1]), 2)  # too few to know


@pytest.fixture(scope="module")
def quick(digits, tmp_path_factory):
    return auto(digits, tmp_path_factory.mktemp("run"), epochs=12)


def test_digits_are_learned_unmirrored_and_the_saved_recipe_repeats_the_run(
    quick, digits, tmp_path
):
    assert quick.test.accuracy >= 0.9
    assert not quick.recipe.augment.flip
    assert not quick.recipe.input.mirror
    assert twofold.evaluate(quick.out, digits, device="cpu") == quick.test
    assert_same_weights(quick.out, auto(digits, tmp_path, recipe=quick.out / "recipe.toml").out)


def test_muon_and_the_average_resume_to_the_same_bits(digits, tmp_path):
    options = {"epochs": 4, "method": "dpl+dpm", "settings": {"average": 0.5, "augment.flip": True}}
    whole = auto(digits, tmp_path / "whole", **options)
    with stopped_after(2) as on_epoch:
        auto(digits, tmp_path / "broken", on_epoch=on_epoch, **options)
    assert_same_weights(whole.out, auto(digits, tmp_path / "broken", resume=True).out)
    assert whole.recipe.augment.flip


def test_sound_is_learned(tmp_path):
    run = auto(write_tones(tmp_path / "data", range(20)), tmp_path / "run", epochs=15)
    assert (run.recipe.model, run.test.accuracy) == ("compact-sound", 1)


@pytest.mark.parametrize("stop", [2, 3, 4])
def test_refitting_ends_as_a_run_on_both_splits_and_keeps_the_score_from_before(
    stop, digits, tmp_path
):
    data = shutil.copytree(digits, tmp_path / "data")
    write_digits(data / "val", range(40, 45))
    options = {"epochs": 3, "settings": {"calibration.share": 0}}
    plain = auto(data, tmp_path / "plain", **options)
    with stopped_after(stop) as on_epoch:
        auto(data, tmp_path / "run", refit=True, on_epoch=on_epoch, **options)
    run = auto(data, tmp_path / "run", resume=True)
    assert (run.validation, len(run.history)) == (plain.validation, 6)
    files = [*sorted(data.glob("train/*/*")), *sorted(data.glob("val/*/*"))]
    both = {"train": (files, [file.parent.name for file in files]), "test": data / "test"}
    expected = auto(both, tmp_path / "both", recipe=plain.out / "recipe.toml")
    assert_same_weights(run.out, expected.out)
    with refused("trained on every image"):
        twofold.evaluate(run.out, data / "val")


def test_minutes_set_the_epochs_from_the_time_of_a_step_and_leave_no_trace(
    digits, tmp_path, monkeypatch
):
    timed = timing.measure_rates
    monkeypatch.setattr(timing, "measure_rates", lambda setup: timed(setup) and Rates(100 / 60, 0))
    run = auto(digits, tmp_path / "run", minutes=10, recipe="dpl-mnist")
    assert len(run.history) == run.recipe.epochs == 5  # of one step each
    assert_same_weights(run.out, auto(digits, tmp_path / "same", recipe="dpl-mnist", epochs=5).out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": "fast"}, "unknown effort 'fast'"),
        ({"effort": "quick", "recipe": "dpl-mnist"}, "--effort is for the auto recipe"),
        ({"minutes": 1, "epochs": 2}, "one or the other"),
        ({"minutes": 0}, "minutes must be above 0"),
        ({"per_class": 0}, "per_class must be above 0"),
    ],
)
def test_options_at_odds_are_named(options, message, digits, tmp_path):
    with refused(message):
        auto(digits, tmp_path, **options)
