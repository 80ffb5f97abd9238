"""Signal that a default could throw away: deep pixels, a TIFF's planes, colour and frequency."""

from functools import partial

import imagecodecs
import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from PIL import Image, ImageDraw

import twofold
from twofold.data.sources.any_source import read_table
from twofold.media import MODALITIES
from twofold.media.image.mirroring import judge_mirroring
from twofold.media.image.modality import ImageInput
from twofold.media.store import decode_each
from twofold.recipes.auto import AutoRecipe
from twofold.recipes.duration import Counts

from helpers import clutter, refused, store_of, tone, train

PLANES = np.random.default_rng(0).integers(0, 256, (5, 6, 10), dtype=np.uint8)
RGB = PLANES[:3].transpose(1, 2, 0)


def find_levels(table):
    return ImageInput().for_data(table.training_examples()).levels


def defaults_for(data):
    table = read_table(data)
    return MODALITIES[table.kind]().defaults(table.training_examples())


def decoded(path, **settings):
    (found,) = decode_each([path], ImageInput(size=(6, 10), channels=3, **settings))
    return found


def with_preview(path, first):
    pages = [{"data": RGB, "photometric": "rgb"}, {"data": RGB[:2, :3], "photometric": "rgb"}]
    with tifffile.TiffWriter(path) as file:
        for page in pages[:: -1 if first else 1]:
            file.write(**page)


def tiff(values, photometric="minisblack", **options):
    return lambda path: tifffile.imwrite(path, values, photometric=photometric, **options)


DEEP = PLANES.astype(np.uint16) * 257
GREY = PLANES[[0, 0, 0]].transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("save", "expected"),
    [
        (tiff(PLANES[:3]), RGB),
        (tiff(PLANES[:2]), RGB * [1, 1, 0]),
        (tiff(DEEP[:3], compression="lzw"), RGB),
        (tiff(PLANES[:3], planarconfig="separate"), RGB),
        (tiff(RGB, planarconfig="contig"), RGB),
        (tiff(RGB.astype(np.uint16) * 257, "rgb"), RGB),
        (tiff(np.dstack([RGB, np.full((6, 10), 255, np.uint8)]), "rgb"), RGB),
        (lambda path: Image.fromarray(RGB).convert("RGBX").save(path), RGB),
        (tiff(65535 - DEEP[0], "miniswhite"), GREY),
        (tiff(255 - PLANES[0], "miniswhite"), GREY),
        (tiff(np.rot90(DEEP[0]), extratags=[(274, "H", 1, 6, False)]), GREY),
        (lambda path: with_preview(path, first=False), RGB),
        (lambda path: with_preview(path, first=True), RGB),
    ],
)
def test_every_plane_of_a_tiff_reaches_the_model(save, expected, tmp_path):
    save(tmp_path / "a.tif")
    assert np.array_equal(decoded(tmp_path / "a.tif"), expected)


@pytest.mark.parametrize(
    "save",
    [
        tiff(PLANES),
        tiff(DEEP, planarconfig="separate"),
        tiff(PLANES[:4].transpose(1, 2, 0), "rgb"),  # with infrared, which is marked as alpha
    ],
)
def test_of_more_than_three_planes_the_user_chooses(save, tmp_path):
    save(path := tmp_path / "a.tif")
    assert "--set 'input.planes=[0,1,2]'" in decoded(path)
    assert np.array_equal(decoded(path, planes=(3, 0, 1)), PLANES[[3, 0, 1]].transpose(1, 2, 0))
    assert "no plane 7" in decoded(path, planes=(7,))


def thermal(number, middle=29_500, step=100):
    return np.random.default_rng(number).normal(middle + step * (number % 2), step / 7, (28, 28))


def with_hot_pixel_and_mask(number):
    values = thermal(number).astype(np.uint16)
    values[:5], values[9, 9], values[20, 3], values[-1] = 0, 65535, 60_000, np.arange(28) * 2000
    return values


def with_no_data(number, mark):
    values = thermal(number, 21.5, 0.4).astype(np.float32)
    values[:5] = mark
    return values


@pytest.mark.parametrize(
    ("suffix", "make"),
    [
        ("png", lambda n: thermal(n).astype(np.uint16)),
        ("png", lambda n: np.dstack([thermal(n), thermal(0, 900), thermal(n)]).astype(np.uint16)),
        ("tif", with_hot_pixel_and_mask),
        ("tif", lambda n: thermal(n, -900).astype(np.int16)),
        ("tif", lambda n: thermal(n, 21.5, 0.4).astype(np.float32)),
        *(("tif", partial(with_no_data, mark=mark)) for mark in (-9999, -3.4e38, np.nan)),
        (None, lambda n: thermal(n).astype(np.uint16)),
        (None, lambda n: thermal(n, 0.5, 0.001)),
    ],
)
def test_a_narrow_range_gets_one_scale_that_keeps_the_classes_apart(suffix, make, tmp_path):
    arrays = list(map(make, range(8)))
    for n, values in enumerate(arrays if suffix else ()):
        (tmp_path / "ab"[n % 2]).mkdir(exist_ok=True)
        imagecodecs.imwrite(tmp_path / "ab"[n % 2] / f"{n}.{suffix}", values)
    table = read_table(tmp_path if suffix else (arrays, list("ab") * 4))
    modality = ImageInput(size=(28, 28), channels=3, levels=find_levels(table))
    shades = {"a": [], "b": []}
    for sample in table.samples:
        shades[sample.label].append(np.median(modality.decode(sample.item)[..., 0]))
    assert min(shades["b"]) - max(shades["a"]) > 40


def test_one_dark_frame_does_not_set_the_scale():
    arrays = [thermal(n, 29_500 if n else 3000).astype(np.uint16) for n in range(20)]
    ((low, high),) = find_levels(read_table((arrays, list("ab") * 10)))
    assert 29_400 < low < high < 29_700


def test_pictures_that_use_their_range_keep_it():
    assert find_levels(read_table((DEEP, list("aabbb")))) is None
    assert find_levels(read_table((PLANES // 50, list("aabbb")))) is None


def test_the_run_and_the_export_keep_the_scale(tmp_path):
    arrays = np.array([thermal(n) for n in range(46)], np.uint16)
    data = arrays[:40], ["cold", "warm"] * 20
    run = train(data, tmp_path / "run", epochs=25, settings={"batch_size": 8})
    assert run.test.accuracy == 1
    Image.fromarray(arrays[41]).save(tmp_path / "warm.tif")
    Image.fromarray(PLANES[0]).save(tmp_path / "render.png")
    inputs = [arrays[40], tmp_path / "warm.tif", tmp_path / "render.png"]
    cold, warm, render = twofold.predict(run, inputs, device="cpu")
    assert (cold.label, warm.label) == ("cold", "warm")
    assert "it has 8 bits" in render.error
    session = onnxruntime.InferenceSession(twofold.export(run, tmp_path / "a.onnx").path)
    pixels = arrays[40:, ..., None].repeat(3, 3).astype(np.float32)
    assert session.run(None, {"pixels": pixels})[0].argmax(1).tolist() == [0, 1] * 3
    with refused("levels must be one or three pairs"):
        train(data, tmp_path / "other", settings={"input.levels": [[5, 1]]})


def test_colour_in_a_rare_class_is_kept():
    pixels, labels = np.zeros((2000, 4, 4, 3), np.uint8), ["grey"] * 2000
    assert defaults_for((pixels, labels)).is_grey
    pixels[1001:1004, 0, 0, 1], labels[1001:1004] = 99, ["green"] * 3
    assert not defaults_for((pixels, labels)).is_grey


def arrows_on_clutter(count):
    generator, pictures = np.random.default_rng(count), []
    for n in range(count):
        picture, (x, y) = clutter(generator, (32, 32)), generator.integers((1, 6), (18, 26))
        corners = [(0, -1), (7, -1), (7, -5), (13, 0), (7, 5), (7, 1), (0, 1)]
        ImageDraw.Draw(picture).polygon([(x + a, y + b) for a, b in corners], fill="red")
        pictures.append(np.asarray(picture)[:, :: (-1) ** n])
    return np.array(pictures)


@pytest.mark.parametrize("count", [24, 240])
def test_small_arrows_on_clutter_are_not_mirrored(count):
    store = store_of(arrows_on_clutter(count), ImageInput(size=(32, 32), channels=3))
    assert judge_mirroring(store, torch.arange(count) % 2) == (False, True)
    assert judge_mirroring(store, torch.arange(count) // 2 % 2) == (False, False)


def test_auto_learns_which_way_an_arrow_points_and_from_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr("twofold.models.libraries._reach_hub", lambda *_: None)
    data = arrows_on_clutter(200), ["right", "left"] * 100
    run = train(data, tmp_path, recipe="auto", effort="quick", epochs=10)
    assert (run.recipe.pretrained, run.recipe.augment.flip) == (False, False)
    assert run.test.accuracy >= 0.95


def chosen_sound(pitches, rate, seconds, others=(), louder=0):
    generator = np.random.default_rng(0)
    pitches = [*pitches, *others] * 4
    waves = [tone(hertz, seconds, rate) / 5 + tone(louder, seconds, rate) for hertz in pitches]
    waves = [wave + generator.normal(0, 0.01, len(wave)) for wave in waves]
    data = defaults_for((waves, rate, pitches))
    return (
        AutoRecipe(data, Counts(80, 0, 20), "normal", None, None, True, False, 2**31).recipe().sound
    )


@pytest.mark.parametrize(
    ("pitches", "rate", "seconds", "others"),
    [
        ((25_000, 50_000), 256_000, 0.4, ()),
        ((11_000, 15_000), 44_100, 0.4, (300, 900, 2000)),
        ((20, 30), 1_000, 2, ()),
        ((8, 12), 8_000, 2, ()),
        ((50, 60), 44_100, 1, (300, 900, 2000)),
    ],
)
def test_the_front_end_follows_where_the_classes_sound(pitches, rate, seconds, others):
    sound = chosen_sound(pitches, rate, seconds, others)
    assert sound.rate > 2.2 * max(pitches)
    waves = torch.tensor(np.stack([tone(hertz, seconds, sound.rate) for hertz in pitches])).float()
    low, high = sound.build_front_end()(waves)[:, 0].mean(2).argmax(1).tolist()
    assert high - low >= 2


def test_a_louder_sound_in_every_class_hides_neither_calls_nor_hums():
    assert chosen_sound((40_000, 60_000), 192_000, 0.4, louder=10_000).rate > 130_000
    assert chosen_sound((20, 30), 2_000, 2, louder=50).bass[0] < 20
    assert chosen_sound((300, 700), 2_000, 2, louder=50).bass is None


def test_ordinary_sound_keeps_the_band_of_speech():
    sound = chosen_sound((300, 1500), 96_000, 0.5)
    assert (sound.rate, sound.bass) == (16_000, None)


def test_hums_are_learned_and_exported(tmp_path):
    generator = np.random.default_rng(0)
    waves = [tone(20 + 10 * (n % 2), 1, 1000) + generator.normal(0, 0.1, 1000) for n in range(40)]
    run = train((waves, 1000, [0, 1] * 20), tmp_path / "run", recipe="auto", epochs=15)
    assert run.test.accuracy == 1
    assert twofold.export(run, tmp_path / "a.onnx").difference < 1e-3
