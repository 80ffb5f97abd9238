"""Studies: their statistics, their pairing, and what they keep."""

import csv
import json
import os
import shlex
import shutil
import signal
import weakref
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_rel

import twofold
from twofold.device.processes import can_fork
from twofold.media.image.modality import ImageInput
from twofold.runs import checkpoint
from twofold.studies import study
from twofold.studies.differences import paired_difference
from twofold.training.loop import Trainer

from helpers import Stop, assert_same_weights, refused, train, write_digits

forks = pytest.mark.skipif(not can_fork(), reason="runs share a CPU only on Linux")


def compare(data, out, **options):
    usual = {"methods": "dpl", "seeds": 2, "recipe": "dpl-mnist", "epochs": 4, "device": "cpu"}
    return twofold.compare(data, out, **usual | {"at_once": 1, "report": False} | options)


def test_the_interval_is_scipys_at_bonferronis_level():
    first, second = np.random.default_rng(0).normal(0.8, 0.02, (2, 6))
    expected = ttest_rel(first, second).confidence_interval(1 - 0.05 / 3)
    assert paired_difference(first, second, 3, 10_000).interval == pytest.approx(expected)
    assert paired_difference(first + 0.1, second, 3, 10_000).verdict == "better"
    assert paired_difference(first - 0.1, second, 3, 10_000).verdict == "worse"
    assert paired_difference([0.9], [0.1], 1, 10_000).verdict == "too few seeds to tell"


@pytest.mark.parametrize(
    ("seeds", "methods", "samples"), [(2, 1, 20), (3, 1, 50), (5, 1, 10_000), (5, 6, 760)]
)
def test_with_no_true_difference_a_verdict_is_wrong_at_most_one_time_in_twenty(
    seeds, methods, samples
):
    rng, studies, wrong = np.random.default_rng(seeds), 4000, 0
    for _ in range(studies):
        skill = rng.uniform(0.8, 0.9, seeds)  # a seed's rng, which all methods share
        plain, *others = (rng.binomial(samples, skill, (methods + 1, seeds)) / samples).tolist()
        verdicts = {paired_difference(each, plain, methods, samples).verdict for each in others}
        wrong += verdicts != {"no clear difference"}
    assert wrong / studies <= 0.05 + 2 * (0.05 * 0.95 / studies) ** 0.5


def test_each_run_is_what_train_gives_and_the_data_is_decoded_once(digits, tmp_path, monkeypatch):
    decoded, decode = [], ImageInput.decode
    monkeypatch.setattr(
        ImageInput, "decode", lambda s, item: decoded.append(item) or decode(s, item)
    )
    found = compare(digits, tmp_path / "study", methods="dpm,mixup", per_class=12)
    assert len(decoded) == len(set(decoded)) < 90
    assert [row.method for row in found.rows] == ["plain", "dpm", "mixup"]
    for row in found.rows:
        alone = train(
            digits, tmp_path / row.method, method=row.method, seed=1, epochs=4, per_class=12
        )
        assert_same_weights(alone.out, Path(row.runs[1]))
        assert row.accuracies[1] == alone.test.accuracy


def test_finished_runs_are_kept_and_others_never_stand_in(digits, tmp_path, monkeypatch):
    started, fit = [], study.fit
    monkeypatch.setattr(study, "fit", lambda *a, **more: started.append(a) or fit(*a, **more))

    def trained(data=digits, **options):
        started.clear()
        compare(data, tmp_path / "study", **{"epochs": 1} | options)
        return len(started)

    assert [trained(), trained(), trained(seeds=3), trained(methods="dpl,se")] == [4, 0, 2, 2]
    assert [trained(epochs=2), trained(settings={"batch_size": 9}), trained(overwrite=True)] == [
        4
    ] * 3
    moved = shutil.copytree(digits, tmp_path / "moved")
    assert trained(moved) == 0
    (moved / "test" / "0" / "029.png").rename(moved / "test" / "1" / "999.png")
    assert trained(moved) == 4


def test_an_interrupted_study_goes_on(digits, tmp_path, monkeypatch):
    whole, steps, step = compare(digits, tmp_path / "whole"), [], Trainer.step

    def failing(*arguments):
        steps.append(None)
        if len(steps) == 7:
            raise Stop
        return step(*arguments)

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(Trainer, "step", failing)
    with pytest.raises(Stop):
        compare(digits, tmp_path / "broken")
    resumed = compare(digits, tmp_path / "broken")
    assert len(steps) <= 18
    assert_same_weights(Path(whole.rows[1].runs[0]), Path(resumed.rows[1].runs[0]))


@forks
def test_runs_at_once_give_the_same_and_pass_on_their_errors(digits, tmp_path, monkeypatch):
    options = {"settings": {"precision": "float32"}}
    alone, together = (compare(digits, tmp_path / f"{n}", at_once=n, **options) for n in (1, 3))
    assert [row.accuracies for row in alone.rows] == [row.accuracies for row in together.rows]
    wild = {"optimizer.learning_rate": 1e30, "optimizer.name": "sgd"}
    with refused("became (NaN|infinite)"):
        compare(digits, tmp_path / "wild", at_once=2, settings=wild)
    monkeypatch.setattr(Trainer, "step", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    with refused("a run was killed"):
        compare(digits, tmp_path / "killed", at_once=2)


def test_advice_follows_validation_and_ignores_the_test(tmp_path):
    """The test's labels are all wrong."""
    data = write_digits(tmp_path / "data" / "train", range(20)).parent
    write_digits(data / "test", range(20, 60), ["1", "2", "0"])
    assert compare(data, tmp_path / "study").advice is None
    write_digits(data / "val", range(60, 100))
    found = compare(data, tmp_path / "study")
    assert found.rows[0].accuracy < 0.3 < found.rows[0].validation_accuracy
    assert found.advice == "plain"
    assert "on the validation split" in str(found)


def test_the_command_writes_its_files_and_the_one_that_repeats_it(
    command, digits, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    options = ["--methods", "plain, cutmix", "--seeds", 2, "--minutes", 0.001, "--model", "lenet5"]
    options += ["--set", "input.size=[28,28]", "--set", "dpm.units={stage2=['conv']}"]
    status, out, _ = command("compare", digits, "--out", "a", *options)
    saved = json.loads(Path("a/results.json").read_text())
    with Path("a/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert status == 0
    assert float(rows[1]["difference"]) == saved["rows"][1]["difference"]["mean"]
    assert f"cutmix against plain: {rows[1]['verdict']}." in out
    assert Path("a/results.png").read_bytes().startswith(b"\x89PNG")
    again = shlex.split(Path("a/results.md").read_text().splitlines()[-1])
    assert command(*again[1:])[0] == 0
    assert sorted(os.listdir("a/runs")) == sorted(os.listdir("NEW_FOLDER/runs"))  # noqa: PTH208


def test_what_would_harm_or_cannot_work_is_refused_before_any_run(digits, trained, tmp_path):
    with refused("already holds report.html"):
        compare(digits, trained.out)
    with refused("did you mean 'mixup'"):
        compare(digits, tmp_path, methods="mixip")
    with refused("cannot cut at 'nowhere'"):
        compare(digits, tmp_path, settings={"dpl.cut": "nowhere"})
    with refused("needs held-out samples"):
        compare(digits / "train", tmp_path, settings={"data.holdout": 0})
    assert not list(tmp_path.iterdir())


def test_each_run_can_log_to_tensorboard(digits, tmp_path, monkeypatch):
    compare(digits, tmp_path, epochs=1, tensorboard=True)
    assert len(list(tmp_path.glob("runs/*/tensorboard/events.*"))) == 4
    monkeypatch.setattr("twofold.runs.run.find_spec", lambda _: None)
    for function in (compare, train):
        with refused("pip install tensorboard"):
            function(digits, tmp_path / "other", tensorboard=True)
    assert not (tmp_path / "other").exists()


def test_runs_in_turn_free_the_earlier_ones(digits, tmp_path, monkeypatch):
    alive, most, start = weakref.WeakSet(), [], Trainer.__init__

    def counting(trainer, *given):
        alive.add(trainer)
        most.append(len(alive))
        start(trainer, *given)

    monkeypatch.setattr(Trainer, "__init__", counting)
    compare(digits, tmp_path, epochs=1, at_once=1)
    assert most == [1] * 4
