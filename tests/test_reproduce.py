"""The papers' tables as runs."""

import csv
import json
from pathlib import Path

import pytest

import twofold
from twofold.data.table import Table
from twofold.studies import papers
from twofold.studies.papers import TITLES, rows_of

from helpers import completed, refused, write_digits, write_tones


def recipe_of(table, name):
    (row,) = (row for row in rows_of(table) if row.name == name)
    kind = "sound" if row.dataset == "SpeechCommands" else "image"
    return completed(row.recipe, Table(kind, []), **row.settings)


def test_every_published_value_stands_once_and_every_row_has_a_recipe_of_its_own():
    with Path(papers.__file__).with_name("paper_results.csv").open() as file:
        published = [float(line["value"]) for line in csv.DictReader(file)]
    shown = [line.paper for table in TITLES for line in twofold.paper_table(table).lines]
    assert len(TITLES) == 15
    assert sorted(filter(None, shown)) == sorted(published)
    for table in TITLES:
        runs = [
            (row.dataset, repr(recipe_of(table, row.name))) for row in rows_of(table) if row.recipe
        ]
        assert len(set(runs)) == len(runs)


def test_the_ablations_and_the_quoted_rows():
    split = recipe_of("dpn-table1", "cifar100-resnet56-plain-c10")
    assert (split.method, split.classes_per_batch) == ("plain", 10)
    assert recipe_of("dpn-table1", "cifar100-resnet56-plain").classes_per_batch is None
    assert recipe_of("dpn-table2", "cifar100-resnet20-dpm-c25-n5").dpm.categories == 5
    ablated = recipe_of("dpn-table3", "cifar100-resnet20-dpm-c25-no-balance").dpm
    assert (ablated.explicit, ablated.consistent, ablated.balance) == (True, True, False)
    large = recipe_of("dpn-table5", "imagenet-resnet101-dpm-c200-b512")
    assert (large.batch_size, large.classes_per_batch, large.dpm.weight) == (512, 200, 0.01)
    quoted = [row.name for table in TITLES for row in rows_of(table) if not row.recipe]
    assert [name.split("-", 2)[2] for name in quoted] == [
        *(
            "plain-no-distortions",
            "plain-huge-distortions",
            "plain-distortions",
            "ddn",
            "ddn",
            "dcdj",
        )
    ]


@pytest.mark.parametrize("table", TITLES)
def test_one_row_of_each_table_trains_and_is_labelled_as_shortened(table, tmp_path):
    row = next(row for row in rows_of(table) if row.recipe and row.settings["method"] != "plain")
    write = write_tones if row.dataset == "SpeechCommands" else write_digits
    data = write(tmp_path / "data" / "train", range(2)).parent
    write(data / "test", range(2, 3))
    settings = {} if row.dataset in ("MNIST", "SpeechCommands") else {"input.size": [8, 8]}
    if row.dataset in ("FI-8", "ImageNet"):
        settings = {"input.size": [33, 33], "input.short_side": 36, "pretrained": False}
    found = twofold.reproduce(
        table, tmp_path / "out", data=data, rows=row.name, epochs=1, settings=settings
    )
    ours = [line for line in found.lines if line.ours is not None]
    assert {line.row for line in ours} == {row.name}
    assert all("shortened to 1 of" in line.status and "other data" in line.status for line in ours)
    assert "shortened" in (tmp_path / "out" / f"{table}.md").read_text()
    assert bool(list(tmp_path.glob("out/*decisions*.png"))) == table.startswith("dpn")


def test_rows_add_up_over_calls_and_figure_4_is_drawn(command, digits, tmp_path):
    options = ["dpl-table10", "--data", digits, "--out", tmp_path, "--epochs", 8, "--seeds", 2]
    assert command("reproduce", *options, "--estimate")[1].startswith("about 0:0")
    assert not list(tmp_path.iterdir())
    command("reproduce", *options, "--rows", "*-20-plain")
    status, out, messages = command("reproduce", *options, "--rows", "*-20-dpl")
    lines = {
        line["row"]: line
        for line in json.loads((tmp_path / "dpl-table10.json").read_text())["lines"]
    }
    plain, dpl = lines["mnist-lenet5-20-plain"], lines["mnist-lenet5-20-dpl"]
    assert (status, plain["paper"], dpl["paper"], dpl["seeds"]) == (0, 18.10, 14.73, 2)
    assert 100 * dpl["difference"]["mean"] == pytest.approx(plain["ours"] - dpl["ours"])
    assert "for 2 runs" in messages
    assert out.count("not run") == 8
    assert (tmp_path / "dpl-table10-errors.png").exists()


def test_listing_and_mistakes(command, digits, tmp_path):
    assert len(command("reproduce")[1].splitlines()) == 15
    assert "quoted" in command("reproduce", "dpn-table4")[1]
    with refused("did you mean 'dpl-table1'"):
        twofold.paper_table("dpl-tabel1")
    with refused("unknown row"):
        twofold.reproduce("dpl-table1", tmp_path, rows="*-vgg*")
    with refused("3 classes is none of the table's; give --dataset, from cifar10, cifar100"):
        twofold.reproduce("dpl-table1", tmp_path, data=digits)
    with refused("FI-8 cannot be downloaded"):
        twofold.reproduce("dpl-table5", tmp_path)
