import csv
import io
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from functools import partial

import twofold
from twofold import console
from twofold.commands import demo

from helpers import write_digits


def test_copy_a_recipe_train_evaluate_and_predict(command, digits, tmp_path, monkeypatch):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 0)
    recipe, run = tmp_path / "mine.toml", tmp_path / "run"
    recipe.write_text(command("recipes", "dpl-mnist")[1].replace("epochs = 500", "epochs = 30"))
    options = ["--recipe", recipe, "--set", "dpl.alpha=0.5", "--set", "dpl.cut=stage2"]
    status, out, messages = command("train", digits, "--out", run, *options)
    assert status == 0
    assert re.search(r"^Epoch \d+/30, loss [\d.]+ \(\d+%, 0:00:\d\d left\)$", messages, re.M)
    assert not {"\x1b", "\r"} & set(messages)
    attachments = json.loads((run / "model.json").read_text())["attachments"]
    assert attachments == {"dpl": {"cut": "stage2", "alpha": 0.5, "share": 1.0}}

    score = json.loads(command("evaluate", run, digits, "--json")[1])
    assert score["count"] == 30
    assert out.startswith(f"accuracy {score['accuracy']:.2%}")

    inputs = digits / "test" / "1", digits / "test" / "0" / "020.png"
    rows = list(csv.DictReader(io.StringIO(command("predict", run, *inputs)[1])))
    lines = [
        json.loads(line) for line in command("predict", run, *inputs, "--json")[1].splitlines()
    ]
    assert [row["label"] for row in rows] == [line["label"] for line in lines]
    assert [row["path"] for row in rows] == [*map(str, sorted(inputs[0].iterdir())), str(inputs[1])]
    assert lines[0].keys() == {"path", "label", "confidence", "probabilities"}


def test_names_stay_text_in_csv(command, tmp_path, monkeypatch):
    monkeypatch.chdir(write_digits(tmp_path / "data", range(9), ["=1+1", "-1"]))
    command("train", ".", "--out", tmp_path / "run", "--epochs", 30, "--model", "lenet5")
    rows = list(csv.reader(io.StringIO(command("predict", tmp_path / "run", ".")[1])))
    assert [rows[1][:2], rows[-1][:2]] == [["'-1/000.png", "-1"], ["'=1+1/008.png", "'=1+1"]]


def test_a_mistake_ends_in_one_line_and_a_failing_status(tmp_path):
    command = [sys.executable, "-m", "twofold", "train", "nowhere", "--out", "run"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "error: nowhere does not exist\n")
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_a_bar_with_the_time_left(digits, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "twofold", "train", digits, "--out", tmp_path, "--epochs", "9"]
    subprocess.run(command, stderr=terminal, check=True, env={**os.environ, "TERM": "xterm"})
    assert re.search(r"Epoch 9/9.*━.*\d:\d\d:\d\d.* left", os.read(screen, 1 << 16).decode())


def test_help_does_not_import_torch():
    code = "import sys, twofold.cli; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_demo_is_a_comparison_beside_the_papers(command, monkeypatch):
    """With more seeds and fewer epochs, the interval lies about two points clear of zero."""
    monkeypatch.setattr(demo, "SEEDS", 6)
    monkeypatch.setattr(demo, "compare", partial(demo.compare, epochs=150))
    status, out, _ = command("demo", "--quiet")
    plain, dpl = (
        float(re.search(rf"^{name} +([\d.]+) ", out, re.M)[1]) for name in ("plain", "dpl")
    )
    assert status == 0
    assert 82 < plain < dpl < 96
    assert "dpl is better than plain" in out
    assert "4,700 test samples" in out
    assert "85.95 and 90.33" in out


def test_version_and_short_help(command):
    assert command("--version")[:2] == (0, f"twofold {twofold.__version__}\n")
    assert "--effort" in command("train", "-h")[1]


def test_a_wrong_run_is_told_from_a_missing_one_and_a_near_one_is_named(command, trained, tmp_path):
    run = shutil.copytree(trained.out, tmp_path / "a")
    faults = {
        tmp_path: "holds no",
        tmp_path / "b": "does not exist",
        run / "model.json": "is a file",
    }
    for given, fault in faults.items():
        status = command("predict", given, "new.png")[0]
        assert f"{given} {fault}" in status
        assert status.endswith(f"such as {run}")
