"""The pages, in a real browser, and what they show."""

import csv
import shlex
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import twofold
from twofold.classifier.explain import heat_maps

from helpers import assert_same_weights, refused, sample_digits, train

NAMES = ["<img src=x onerror=alert(1)>", "=SUM(A1)", '$x^$ "猫" {{7*7}}']


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def opened(browser, file, width=1200):
    """The page, once it is shown to need nothing else, to run nothing, and to fit the screen."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    page.on(
        "request", lambda request: request.url.startswith("data:") or events.append(request.url)
    )
    page.on("dialog", events.append)
    page.on("console", events.append)
    page.goto(file.as_uri())
    assert events == [file.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A run on oddly named digits, with wrong labels, a copy and a damaged file."""
    data = tmp_path_factory.mktemp("data") / "my $data's"
    for digit, name in enumerate(NAMES):
        # Typical digits, since some of MNIST's are as doubtful as a wrong label.
        pictures = sample_digits()[digit]
        typical = pictures[np.square(pictures - pictures.mean(0)).sum((1, 2)).argsort()[:70]]
        for number, pixels in enumerate(typical):
            folder = data / ("train" if number < 60 else "test") / name
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{number:03}.png")
    for split, file in [("train", "001.png"), ("train", "002.png"), ("test", "061.png")]:
        (data / split / NAMES[0] / file).rename(data / split / NAMES[1] / f"wrong{file}")
    shutil.copy(data / "train" / NAMES[2] / "003.png", data / "test" / NAMES[2] / "copy.png")
    (data / "train" / NAMES[2] / "<b>cut.png").write_text("cut")
    options = {"recipe": "auto", "method": "dpm", "epochs": 10, "tensorboard": True, "report": True}
    return train(data, tmp_path_factory.mktemp("run"), **options)


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_shows_the_run_and_names_stay_text(browser, odd, width):
    page = opened(browser, odd.out / "report.html", width)
    assert page.inner_text("h1") == f"{odd.test.accuracy:.1%} accurate"
    assert page.locator("#classes tbody th").all_inner_texts() == sorted(NAMES)
    cells = [int(text or 0) for text in page.locator("#confusion td").all_inner_texts()]
    assert (sum(cells), sum(cells[::4])) == (30, round(30 * odd.test.accuracy))
    mistake = page.locator("#mistakes figure").first
    assert "wrong061.png" in mistake.inner_text()
    assert mistake.locator("img").count() == 2
    assert all(name in page.inner_text("#data") for name in ("copy.png", "<b>cut.png"))
    assert page.locator("#decisions img").count() == 1


def test_the_pages_command_repeats_the_run(browser, odd, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command(
        *shlex.split(opened(browser, odd.out / "report.html").inner_text("pre"))[1:], "--no-report"
    )
    assert_same_weights(odd.out, tmp_path / "NEW_FOLDER")


def test_wrong_labels_come_first_with_their_true_class(odd):
    with (odd.out / "likely_wrong_labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 180
    assert all("wrong" in row["path"] for row in rows[:2])
    assert [(row["label"], row["suggested"]) for row in rows[:2]] == [("'=SUM(A1)", NAMES[0])] * 2


def test_tensorboard_gets_the_history(odd):
    logged = EventAccumulator(str(odd.out / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([e["loss"] for e in odd.history])


def test_clips_play(browser, sound_run):
    page = opened(browser, sound_run.out / "report.html")
    page.wait_for_function("() => document.querySelector('#mistakes audio').duration > 0.5")
    assert page.locator("#mistakes audio").count() == 2


def test_a_hundred_classes_keep_their_names_on_a_phone(browser, tmp_path):
    pixels = sample_digits()[:, :50].reshape(-1, 28, 28)
    run = train((pixels, np.arange(500) // 5), tmp_path, epochs=1, report=True)
    page = opened(browser, run.out / "report.html", 360)
    assert page.locator("#confusion tbody th").all_inner_texts() == list(map(str, range(100)))


def test_a_comparison_has_a_page(browser, digits, tmp_path):
    found = twofold.compare(digits, tmp_path, methods="dpl", seeds=2, recipe="dpl-mnist", epochs=3)
    page = opened(browser, tmp_path / "report.html", 360)
    assert page.inner_text("h1") == found.sheet.verdicts[0]
    assert page.locator("img").count() == 2


def test_the_heat_lies_where_the_evidence_is(trained):
    classifier, inputs = twofold.load(trained.out, precision="float32"), torch.zeros(2, 1, 28, 28)
    finder = nn.Conv2d(1, 2, 7, 7, bias=False)
    finder.weight.data = torch.stack([torch.ones(1, 7, 7), -torch.ones(1, 7, 7)])
    classifier.backbone = nn.Sequential(finder, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    inputs[:, 0, 7:14, 21:], inputs[:, 0, :7, :7] = 1, -1
    assert heat_maps(classifier, inputs, [0, 1]).nonzero().tolist() == [[0, 1, 3], [1, 0, 0]]
    assert torch.is_grad_enabled()


def test_the_decision_picture_of_any_run_with_dpms(digits, tmp_path):
    options = {"model": "cifar-resnet20", "epochs": 1, "settings": {"input.size": [8, 8]}}
    run = train(digits, tmp_path / "run", method="dpm", **options)
    found = twofold.decisions(run.out, digits, tmp_path / "a.png")
    assert found.scores.shape == (9, 30, 2)
    assert found.dead == [n for n, scores in enumerate(found.scores, 1) if (scores == 0.5).all()]
    assert Image.open(tmp_path / "a.png").width > 600
    with refused("has no DPMs"):
        twofold.decisions(train(digits, tmp_path / "plain").out, digits, tmp_path / "b.png")
