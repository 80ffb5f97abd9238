"""What `predict` takes, and what it answers."""

import csv
import io
import json
import shutil
from itertools import count, islice

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import twofold

from helpers import refused, sample_digits, tone


@pytest.fixture(scope="module")
def classifier(trained):
    return twofold.load(trained.out, device="cpu", precision="float32")


@pytest.fixture
def files(digits, tmp_path):
    names = {"2": "b, c.png", "0": "a[1].png", "1": "sub/é.png"}
    (tmp_path / "sub").mkdir()
    return [shutil.copy(digits / "train" / d / "001.png", tmp_path / n) for d, n in names.items()]


def scores(predictions):
    return np.array([list(each.probabilities.values()) for each in predictions])


def test_pictures_in_memory_give_what_their_files_do(classifier, files):
    pictures, expected = [Image.open(file) for file in files], scores(classifier.predict(files))
    grey = np.array(pictures)
    colour = np.array([picture.convert("RGB") for picture in pictures])
    for inputs in (pictures, list(grey), colour, torch.tensor(grey)[:, None] / 255):
        assert scores(classifier.predict(inputs)) == pytest.approx(expected, abs=1e-5)
    for one in (pictures[0], grey[0], colour[0], np.array([str(files[0])])):
        assert scores(classifier.predict(one)) == pytest.approx(expected[:1], abs=1e-5)
    assert len(classifier.predict(np.concatenate([grey] * 2))) == 6
    with refused("3 grey images or one in colour"):
        classifier.predict(grey)
    with refused("sample 1: its values run from -1"):
        classifier.predict([grey[0], -np.ones((9, 9))])
    with refused("cannot predict a int"):
        classifier.predict([3])


def test_an_endless_stream_that_reuses_its_array_is_answered_in_order(classifier, files):
    def frames():
        frame = np.empty((28, 28), np.uint8)
        for number in count():
            frame[:] = Image.open(files[number % 3])
            yield frame

    assert [p.label for p in islice(classifier.stream(frames()), 6)] == list("201201")


def test_waveforms_give_what_their_files_do(sound_run, tmp_path):
    classifier, wave = twofold.load(sound_run.out, precision="float32"), tone(300, 2, 44_100)
    soundfile.write(tmp_path / "a.wav", wave, 44_100, "FLOAT")
    expected = scores(classifier.predict(tmp_path / "a.wav"))
    for inputs in (
        (wave, 44_100),
        [(np.stack([wave] * 2, 1), 44_100)],
        (np.stack([wave] * 3), 44_100),
    ):
        assert scores(classifier.predict(inputs))[-1:] == pytest.approx(expected, abs=1e-4)
    assert scores(classifier.predict(torch.tensor(wave), rate=44_100)) == pytest.approx(
        expected, abs=1e-4
    )
    with refused("with its rate"):
        classifier.predict(wave)
    with refused("two clips or one in stereo"):
        classifier.predict(np.stack([wave] * 2), rate=44_100)


@pytest.mark.parametrize(
    "text",
    [
        'path\n"b, c.png"\na[1].png\nsub/é.png\n',
        '"b, c.png"\r\na[1].png,,\r\nsub\\é.png',
        "\ufeffid;File name;label\n1;b, c.png;x\n2;a[1].png;\n\n3;sub/é.png;x\n",
        '"b, c.png",x\na[1].png,y\nsub/é.png,z\n',
    ],
)
def test_a_manifest_needs_no_labels_and_keeps_its_order(text, classifier, files, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    assert classifier.predict(tmp_path / "list.csv") == classifier.predict(files)


def test_globs_and_folders(classifier, files, tmp_path):
    (tmp_path / "notes.txt").write_text("")
    for pattern in ("**/*.png", "*", "**", "."):
        assert [p.label for p in classifier.predict(tmp_path / pattern)] == list("021")
    with refused("matches no file"):
        classifier.predict([files[0], tmp_path / "*.jpg"])
    (tmp_path / "empty").mkdir()
    with refused("holds no images"):
        classifier.predict(tmp_path / "empty")


def test_unreadable_files_get_error_rows_in_their_place(command, trained, files, tmp_path):
    (tmp_path / "cut.png").write_bytes(files[0].read_bytes()[:60])
    inputs = [tmp_path / "cut.png", *files[:2], tmp_path / "gone.png"]
    status, out, _ = command("predict", trained.out, *inputs, "--top", 2)
    rows = list(csv.DictReader(io.StringIO(out)))
    assert status == "error: 2 of the inputs cannot be read"
    assert [(row["label"], bool(row["error"])) for row in rows] == [
        ("", True),
        ("2", False),
        ("0", False),
        ("", True),
    ]
    assert [row["path"] for row in rows] == list(map(str, inputs))
    assert float(rows[1]["confidence"]) > float(rows[1]["confidence_2"])
    lines = command("predict", trained.out, *inputs, "--json")[1].splitlines()
    assert ["error" in json.loads(line) for line in lines] == [True, False, False, True]


def test_top_and_the_least_confidence(classifier, digits):
    whole = classifier.predict(digits / "test")
    least = float(np.median([each.confidence for each in whole]))
    brief = classifier.predict(digits / "test", top=2, min_confidence=least)
    for each, full in zip(brief, whole, strict=True):
        assert each.label == (full.label if full.confidence >= least else "unsure")
        assert list(each.probabilities.values()) == sorted(full.probabilities.values())[:0:-1]
    with refused("min_confidence must be from 0 to 1, not 90"):
        classifier.predict(digits, min_confidence=90)


def test_odd_names_keep_their_rows_and_stay_text(command, trained, files, tmp_path):
    names = ["a\r=1+1.png", "caf\udce9.png"]
    for name in names:
        shutil.copy(files[0], tmp_path / name)
    (tmp_path / "list.txt").write_text("scan01\na[1].png")
    inputs = [tmp_path / name for name in (*names, "list.txt")]
    out = command("predict", trained.out, *inputs, "--top", 1, "--min-confidence", 1)[1]
    rows = [[row[0].rpartition("/")[2], row[1], row[3]] for row in csv.reader(io.StringIO(out, ""))]
    assert rows[1:] == [
        [names[0], "unsure", "2"],
        ["caf\\udce9.png", "unsure", "2"],
        ["scan01", "", ""],
        ["a[1].png", "unsure", "0"],
    ]


def test_close_calls_do_not_depend_on_the_precision(classifier, trained):
    zero, one = sample_digits()[:2, 0] / 255
    blends = [share * zero + (1 - share) * one for share in np.linspace(0, 1, 60)]
    brief = twofold.load(trained.out, device="cpu", precision="bfloat16")
    expected, found = scores(classifier.predict(blends)), scores(brief.predict(blends))
    close = expected.max(1) < 0.6
    assert 0 < close.sum() < len(blends)
    assert found[close] == pytest.approx(expected[close], abs=1e-5)
    assert np.abs(found - expected).max() < 0.01
