"""What docs/architecture.md promises to someone who changes the code."""

import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import twofold
from twofold.data.sources.any_source import read_table
from twofold.device.hardware import Hardware
from twofold.recipes.request import Request
from twofold.recipes.resolve import resolve
from twofold.training.fit import fit

from helpers import sample_digits, train

SOURCE, ADDITIONS = Path(twofold.__file__).parent, Path(__file__).with_name("additions")


def files_with(pattern):
    found = (file for file in SOURCE.rglob("*.py") if re.search(pattern, file.read_text()))
    return {file.relative_to(SOURCE).as_posix() for file in found}


def test_fit_needs_no_folder_and_gives_what_train_does(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    request = Request.of("auto", None, epochs=3)
    setup = resolve(request, read_table(digits), Hardware.choose("cpu"))
    classifier = fit(setup.dataset, setup.recipe, setup.hardware)
    assert not list(tmp_path.iterdir())
    run = train(digits, "run", recipe="auto")
    assert run.recipe == setup.recipe
    assert classifier.predict(digits / "test") == twofold.predict(
        run, digits / "test", device="cpu"
    )


def test_a_modality_and_a_task_each_take_one_module_and_one_line(tmp_path):
    package = shutil.copytree(SOURCE, tmp_path / "twofold")
    for layer, name, kind, before, line in [
        ("media", "series", "SeriesInput", "    sound: ", "    series: SeriesInput | None = None"),
        ("tasks", "pairs", "Pairs", "}\n", '    "pairs": Pairs,'),
    ]:
        shutil.copy(ADDITIONS / f"{name}.py", package / layer)
        registry = package / layer / "__init__.py"
        text = registry.read_text().replace(before, f"{line}\n{before}", 1)
        line = f"from twofold.{layer}.{name} import {kind}"
        registry.write_text(text.replace("from twofold", f"{line}\nfrom twofold", 1))
    rng = np.random.default_rng(0)
    for label, bumps in {"early": [8], "late": [24], "early&late": [8, 24]}.items():
        (folder := tmp_path / "data" / label).mkdir(parents=True)
        for number in range(20):
            series = rng.normal(0, 0.1, 32)
            series[bumps] += 1
            np.save(folder / f"{number}.npy", series.astype(np.float32))
    code = (
        "import twofold; run = twofold.train('data', 'run', method='dpl', epochs=30, device='cpu');"
        "assert twofold.evaluate(run, 'data', device='cpu').count == run.test.count;"
        "found = twofold.load(run).predict('data/early&late/0.npy')[0];"
        "print(run.test.accuracy, found.label, *found.probabilities, run.recipe.series.length)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, text=True, capture_output=True
    )
    assert done.stdout.split() == ["1.0", "early&late", "early", "late", "32"], done.stderr
    assert "100.0% accurate" in (tmp_path / "run" / "report.html").read_text()


def test_no_other_file_asks_which_modality_it_has():
    asking = files_with(r"[!=]= .(image|sound).|(?<!media)\.sound\b|isinstance\(\w+, \w+Input\)")
    assert asking == {"runs/migrations.py"}


def test_private_interfaces_of_torch_stay_in_two_files():
    found = files_with(r"\btorch(\.\w+)*\._[a-zA-Z]|torch\.ops\.|from torch[\w.]* import _")
    assert found == {"private_torch.py", "device/cpu_backend.py"}


@pytest.mark.skipif(sys.platform != "linux", reason="it concerns glibc")
def test_only_the_command_line_tunes_malloc(command, tmp_path, monkeypatch):
    opened, library = [], ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, *more: opened.append(name) or library(name, *more)
    )
    pixels = sample_digits()[:2, :9].reshape(-1, 28, 28)
    twofold.predict(train((pixels, np.arange(18) // 9), tmp_path), pixels)
    assert None not in opened
    command("--version")
    assert None in opened


def test_the_reading_order_of_train_has_at_most_twelve_files():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    files = re.findall(r"^\| \d+ \| `(.+?)`", page, re.MULTILINE)
    assert 0 < len(files) == len(set(files)) <= 12
    assert all((SOURCE / file).is_file() for file in files)
