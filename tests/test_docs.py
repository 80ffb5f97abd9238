"""The docs' commands and code run as they stand, on tiny data and with short schedules."""

import re
import shlex
import shutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import twofold
from twofold.models.catalogue import ARCHITECTURES

from helpers import sample_digits, tone, train, write_tones

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STAND_INS = {"SEED": "1", "OPTIONS": "--quiet"}


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def workplace(digits, trained, tmp_path, monkeypatch):
    """A folder with all that the docs name."""
    monkeypatch.chdir(tmp_path)
    for name in ("DATA", "MNIST", "CIFAR10", "CIFAR100", "photos", "more-files", "scans"):
        Path(name).symlink_to(digits)
    for name in ("RUN", "runs/a"):
        shutil.copytree(trained.out, name)
    for name in ("new.png", "new.jpg"):
        Image.fromarray(sample_digits()[1, 99]).save(name)
    Path("list.csv").write_text("new.png\n")
    write_tones(Path("CLIPS"), range(10))
    shutil.copy("CLIPS/low/002.wav", "new.wav")

    def shorten(name, function, change):
        module = import_module(f"twofold.{name}")
        whole = getattr(module, function)
        monkeypatch.setattr(module, function, lambda *given: change(whole(*given)))

    shorten("recipes.resolve", "complete", lambda recipe: recipe.stretched(1))
    shorten("commands.reproduce", "pick_rows", lambda rows: rows[:1])
    for name in ("cifar-resnet18", "cifar-resnet56"):
        small = replace(ARCHITECTURES[name], build=ARCHITECTURES["cifar-resnet20"].build)
        monkeypatch.setitem(ARCHITECTURES, name, small)


def run_line(line, command):
    """torchrun itself is tested elsewhere; here its command runs alone."""
    words = [STAND_INS.get(word, word) for word in shlex.split(line, comments=True)]
    for script in (word for word in words if word.startswith("benchmarks/")):
        assert (ROOT / script).exists(), line
    if "twofold" not in words or words == ["twofold", "demo"]:  # which has a test of its own
        return
    words, target = words[words.index("twofold") + 1 :], None
    if ">" in words:
        *words, _, target = words
    if "--out" in words:
        shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
    status, output, _ = command(*words)
    assert (status, bool(output)) == (0, True), line
    if target:
        Path(target).write_text(output)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_the_pages_commands_and_code_run(page, workplace, command):
    images, labels = sample_digits()[:2, :6].reshape(-1, 28, 28), np.arange(12) // 6
    names = {"twofold": twofold, "images": images, "labels": labels, "frames": iter(images)}
    names |= {"array": images[0], "pil_image": Image.fromarray(images[0]), "waveform": tone(300)}
    names["waveforms"] = np.stack([tone(300 + 99 * number) for number in range(12)])
    names["dataset"], names["other"] = (
        torch.utils.data.TensorDataset(torch.tensor(images[n::2]), torch.tensor(labels[n::2]))
        for n in (0, 1)
    )
    for language, text in blocks(page):
        if language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_line(line, command)
            continue
        for out in re.findall(r'out="(.+?)"', text):
            shutil.rmtree(out, ignore_errors=True)
        if "runs/sound" in text:
            train("CLIPS", "runs/sound", recipe="auto", epochs=1, overwrite=True)
        exec(text, names)
        if "loss.backward()" in text:
            assert all(weight.grad is not None for weight in names["model"].parameters())


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                ]
