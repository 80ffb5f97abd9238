"""Run folders that earlier releases wrote, in `stored/VERSION`, still open whole.

Those of each version are one run, finished and broken off after 18 of its 20 epochs. The figures
here are what that release gave. `stored/digits.zip` is their data, from the bundled MNIST sample: a
run knows its files by their bytes, and Pillow's releases write the same pixels differently.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from torch.testing import assert_close

import twofold

from helpers import sample_digits, stopped_after, weights

STORED, SECOND, THIRD, FOURTH, FIFTH = (Path(__file__).parent / "stored" / n for n in "12345")


@pytest.fixture
def data(tmp_path):
    shutil.unpack_archive(STORED.with_name("digits.zip"), tmp_path / "data")
    return tmp_path / "data"


@pytest.fixture
def with_copies(data):
    """Version 1 let copies fall on both sides of its split."""
    for file in list(data.glob("*/00*.png")):
        shutil.copy(file, file.with_name(f"copy-{file.name}"))


@pytest.mark.usefixtures("with_copies")
def test_a_version_1_run_predicts_and_scores_as_it_did(data, tmp_path):
    Image.fromarray(np.pad(sample_digits()[2, 40], ((0, 0), (9, 14)))).save(tmp_path / "wide.png")
    (found,) = twofold.predict(STORED / "finished", tmp_path / "wide.png", precision="float32")
    assert found.probabilities == pytest.approx({"0": 0.0269, "1": 0.2702, "2": 0.7029}, abs=1e-3)
    score = twofold.evaluate(STORED / "finished", data, precision="float32")
    assert (score.accuracy, score.count, score.trained_on) == (1, 10, 80)


@pytest.mark.usefixtures("with_copies")
def test_a_version_1_run_resumes_to_the_end_that_it_had(data, tmp_path):
    finished = shutil.copytree(STORED / "finished", tmp_path / "finished")
    run = shutil.copytree(STORED / "unfinished", tmp_path / "run")
    with stopped_after(1) as on_epoch:
        twofold.train(data, run, resume=True, device="cpu", on_epoch=on_epoch)
    for folder in (run, finished):
        test = twofold.train(data, folder, resume=True, device="cpu").test
        assert (test.accuracy, test.count, test.trained_on) == (1, 10, 8)
    assert_close(weights(run), weights(finished), rtol=0, atol=1e-3)


def test_a_version_2_run_predicts_scores_and_resumes_as_it_did(data, tmp_path):
    (found,) = twofold.predict(SECOND / "finished", data / "2" / "003.png", precision="float32")
    assert found.probabilities == pytest.approx({"0": 0.4586, "1": 0.2010, "2": 0.3405}, abs=1e-3)
    for name in ("finished", "unfinished"):
        folder = shutil.copytree(SECOND / name, tmp_path / name)
        run = twofold.train(data, folder, resume=True, device="cpu")
        assert (run.test.accuracy, run.validation.accuracy, len(run.history)) == (
            11 / 12,
            10 / 12,
            20,
        )
    assert_close(weights(folder), weights(SECOND / "finished"), rtol=0, atol=1e-3)


def test_a_version_3_run_keeps_its_temperature_and_resumes_as_it_did(data, tmp_path):
    run = shutil.copytree(THIRD / "unfinished", tmp_path / "run")
    test = twofold.train(data, run, resume=True, device="cpu", report=False).test
    assert (test.accuracy, test.count) == (1, 12)
    assert_close(weights(run), weights(THIRD / "finished"), rtol=0, atol=1e-3)
    for folder in (THIRD / "finished", run):
        (found,) = twofold.predict(folder, data / "2" / "003.png", precision="float32")
        assert list(found.probabilities.values()) == pytest.approx([0.293, 0.1, 0.607], abs=2e-3)


def test_a_version_4_run_reads_a_tiff_and_resumes_as_it_did(data, tmp_path):
    run = shutil.copytree(FOURTH / "unfinished", tmp_path / "run")
    test = twofold.train(data, run, resume=True, device="cpu", report=False).test
    assert (test.accuracy, test.count) == (1, 12)
    assert_close(weights(run), weights(FOURTH / "finished"), rtol=0, atol=1e-3)
    pages = [np.asarray(Image.open(data / digit / "003.png")) for digit in "20000"]
    tifffile.imwrite(tmp_path / "pages.tif", np.stack(pages), photometric="minisblack")
    for folder in (FOURTH / "finished", run):
        (found,) = twofold.predict(folder, tmp_path / "pages.tif", precision="float32")
        assert list(found.probabilities.values()) == pytest.approx([0.013, 0.006, 0.981], abs=2e-3)


def test_an_earlier_run_knows_near_copies_by_its_training_files_where_those_are_at_hand(data):
    for file in list(data.glob("*/*.png")):
        (data / "test" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(data / "test" / file.parent.name / f"{file.stem}.jpg", quality=90)
    (data / "train").mkdir()
    for digit in "012":
        (data / digit).rename(data / "train" / digit)
    score = twofold.evaluate(FOURTH / "finished", data)
    assert (score.count, score.near_copies) == (12, 48)


def test_a_version_5_run_resumes_within_its_refit_as_it_did(data, tmp_path):
    run = shutil.copytree(FIFTH / "unfinished", tmp_path / "run")
    result = twofold.train(data, run, resume=True, device="cpu", report=False)
    assert (result.test.accuracy, result.validation.count, len(result.history)) == (1, 12, 40)
    assert_close(weights(run), weights(FIFTH / "finished"), rtol=0, atol=1e-3)
    for folder in (FIFTH / "finished", run):
        (found,) = twofold.predict(folder, data / "2" / "003.png", precision="float32")
        assert list(found.probabilities.values()) == pytest.approx([0.353, 0.097, 0.55], abs=2e-3)


def test_a_study_looks_for_a_run_under_the_name_that_earlier_releases_gave_it(data, tmp_path):
    options = {"recipe": "dpl-mnist", "epochs": 1, "settings": {"precision": "float32"}}
    options |= {"report": False, "device": "cpu", "at_once": 1}
    found = twofold.compare(data, tmp_path / "study", methods="dpm", seeds=1, **options)
    assert Path(found.rows[1].runs[0]).name == "lenet5-dpm-seed0-3c71010278"
