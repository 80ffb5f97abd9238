"""Re-encoded, resized and lightly changed copies, and samples that are merely alike."""

import csv
import io
import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.signal import resample_poly

import twofold
from twofold.data import near_copies
from twofold.data.loading import load
from twofold.data.sources.any_source import read_table
from twofold.media.image.modality import ImageInput
from twofold.media.sketcher import PATTERN, SIZE

from helpers import clutter, sample_digits, tone, train


def as_jpeg(picture, quality=60):
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


CHANGES = {
    "encoded": as_jpeg,
    "shrunk": lambda picture: as_jpeg(picture.resize((100, 75))),
    "brighter": lambda picture: picture.point(lambda value: 1.15 * value),
    "grey": lambda picture: picture.convert("L"),
    "cropped": lambda picture: picture.crop((5, 2, 157, 116)),
}


def write_pictures(root, count=30, changes=CHANGES, original=True):
    """Their labels are arbitrary. A file's name starts with the number of its original."""
    generator = np.random.default_rng(0)
    for n in range(count):
        picture, folder = clutter(generator, (160, 120)), root / "ab"[n % 2]
        folder.mkdir(parents=True, exist_ok=True)
        for name, change in {**changes, **({"own": Image.Image.copy} if original else {})}.items():
            change(picture).save(folder / f"{n}-{name}.png")
    return root


def sets_of(data):
    """Each set of copies, as the numbers of its files' originals."""
    found = twofold.inspect(data).duplicates
    return sorted([int(path.split("/")[-1].split("-")[0]) for path in c.paths] for c in found)


def test_inspect_lists_each_picture_with_its_copies(tmp_path):
    assert sets_of(write_pictures(tmp_path)) == [[n] * 6 for n in range(30)]


def test_a_long_burst_is_one_set(tmp_path):
    write_pictures(tmp_path, 80, {})
    write_pictures(tmp_path, 1, {q: lambda p, q=q: as_jpeg(p, q) for q in range(60, 90)})
    assert sets_of(tmp_path) == [[0] * 31]


def test_inspect_lists_each_sound_with_its_copies(tmp_path):
    generator = np.random.default_rng(0)
    for n in range(20):
        notes = [tone(generator.uniform(200, 2500), generator.uniform(0.1, 0.3)) for _ in range(5)]
        wave, folder = np.concatenate(notes), tmp_path / "ab"[n % 2]
        folder.mkdir(exist_ok=True)
        for suffix in ("wav", "mp3", "ogg"):
            soundfile.write(folder / f"{n}-{suffix}.{suffix}", wave, 16_000)
        soundfile.write(folder / f"{n}-quiet.wav", resample_poly(wave, 1, 2) / 4, 8_000)
        soundfile.write(folder / f"{n}-late.flac", np.pad(wave, (3333, 8000)), 16_000)
    assert sets_of(tmp_path) == [[n] * 5 for n in range(20)]


def test_samples_that_are_merely_alike_stay_apart():
    digits = sample_digits()[:, :100].reshape(-1, 28, 28)
    assert twofold.inspect((digits, np.arange(1000) // 100)).duplicates == []
    generator = np.random.default_rng(0)
    hums = [tone(300 + 900 * (n % 2)) + generator.normal(0, 0.01, 16_000) for n in range(40)]
    assert twofold.inspect((hums, 16_000, [0, 1] * 20)).duplicates == []
    scenes = np.array([np.asarray(clutter(generator, (32, 32))) for _ in range(20)])
    lit = np.concatenate([scenes, scenes // 2])
    assert twofold.inspect((lit, ["day"] * 20 + ["night"] * 20)).duplicates == []


def test_copies_stay_on_one_side_and_an_arbitrary_label_is_not_learned(tmp_path):
    data, options = write_pictures(tmp_path / "data", 50), {"epochs": 25, "report": True}
    run = train(data, tmp_path / "run", settings={"data.validation": 0.2}, **options)
    rows = csv.DictReader((run.out / "split.csv").read_text().splitlines())
    assert len({(row["path"].split("-")[0], row["split"]) for row in rows}) == 50
    assert str(run).startswith("no better than guessing")
    assert "<h1>No better than guessing</h1>" in (page := (run.out / "report.html").read_text())
    assert "wrong labels" not in page
    assert not (run.out / "likely_wrong_labels.csv").exists()
    flattered = train(data, tmp_path / "other", settings={"data.near_copies": False}, epochs=60)
    assert flattered.test.accuracy > 0.9
    assert not flattered.test.no_better_than_guessing


def test_no_score_counts_a_near_copy_of_a_training_sample(tmp_path):
    data = tmp_path / "data"
    write_pictures(data / "train", 20, {})
    write_pictures(data / "test", 26, {"shrunk": CHANGES["shrunk"]}, original=False)
    run = train(data, tmp_path / "run")
    assert (run.test.count, run.test.near_copies) == (6, 20)
    assert twofold.evaluate(run, data, device="cpu") == run.test
    shutil.rmtree(data)
    new = write_pictures(tmp_path / "new", 24, {"encoded": as_jpeg}, original=False)
    score = twofold.evaluate(run, new, device="cpu")
    assert (score.count, score.near_copies) == (4, 20)
    assert "left out 20 that are near copies" in str(score)


def test_a_class_that_cannot_be_tested_is_named(tmp_path):
    data = write_pictures(tmp_path / "data", 20, {})
    (data / "rare").mkdir()
    for quality in (70, 80, 90):
        clutter(np.random.default_rng(1), (160, 120)).save(
            data / f"rare/{quality}.jpg", quality=quality
        )
    test = train(data, tmp_path / "run").test
    assert test.untested == ["rare"]
    assert "never tested, with no sample to score: rare" in str(test)


def test_a_sketch_does_not_depend_on_the_input_size_or_on_streaming(tmp_path):
    generator = np.random.default_rng(0)
    (tmp_path / "a").mkdir()
    for side in (30, 97, 200, 390, 1000):
        clutter(generator, (side + 11, side)).save(tmp_path / "a" / f"{side}.jpg")
    table = read_table(tmp_path)
    expected = load(table, ImageInput(), memory=0).sketches
    for side in (8, 64, 224):
        assert np.array_equal(
            load(table, ImageInput(size=(side, side), channels=1)).sketches, expected
        )


@pytest.mark.parametrize("count", [300, 6000])
def test_the_search_finds_what_comparing_every_pair_would(count):
    generator = np.random.default_rng(0)
    sketches = np.zeros((count, SIZE), np.int8)
    sketches[:, :PATTERN] = generator.normal(0, 25, (count, PATTERN))
    sketches[-100:, :PATTERN] = sketches[:100, :PATTERN] + generator.normal(0, 2, (100, PATTERN))
    found = near_copies.find_originals(
        range(count), sketches, np.arange(count) % 2, ImageInput.sketcher
    )
    assert found.tolist() == [*range(count - 100), *range(100)]


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), min_size=1, max_size=40))
def test_rows_that_a_chain_of_pairs_joins_are_one_set(links):
    sets = {row: {row} for row in range(30)}
    for first, second in links:
        joined = sets[first] | sets[second]
        sets |= dict.fromkeys(joined, joined)
    found = near_copies.connected(30, np.array(links).T)
    assert [set(np.flatnonzero(found == number)) for number in found] == list(sets.values())
