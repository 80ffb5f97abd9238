import csv
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import twofold
from twofold.data.splits import Selection, choose_splits, wanted
from twofold.data.table import Sample, Table

from helpers import summary, train, write_digits


def table_of(labels, groups=None, split="train"):
    groups = groups or [""] * len(labels)
    rows = enumerate(zip(labels, groups, strict=True))
    return Table("image", [Sample(Path(str(n)), label, split, group) for n, (label, group) in rows])


def split(table, seed=0, prints=None, **selection):
    selection = Selection(**selection)
    table = wanted(table, selection, seed)
    hashes = prints or range(len(table.samples))
    return choose_splits(table, hashes, hashes, selection, seed)


def items(table, name):
    return {sample.item for sample in table.samples if sample.split == name}


@pytest.mark.parametrize("has_test", [True, False])
def test_subsets_are_even_seeded_and_nested(has_test):
    table = table_of("abc" * 20)
    table.samples += table_of("ab", split="test").samples * has_test

    def subset(count, seed):
        chosen = split(table, seed, per_class=count)
        assert summary(chosen)["train"] == dict.fromkeys("abc", min(count, 20))
        assert len(items(chosen, "test")) == (2 if has_test else max(60 - 3 * count, 0))
        return items(chosen, "train")

    assert subset(5, 0) == subset(5, 0) != subset(5, 1)
    assert subset(5, 0) < subset(10, 0) < subset(99, 0)


def test_each_class_is_split_in_proportion():
    counts = summary(split(table_of("a" * 200 + "b" * 40 + "cc"), holdout=0.15, validation=0.05))
    assert counts["train"] == {"a": 160, "b": 32, "c": 1}
    assert counts["validation"] == {"a": 10, "b": 2}
    assert counts["test"] == {"a": 30, "b": 6, "c": 1}


def test_validation_comes_out_of_a_subset():
    counts = summary(split(table_of("ab" * 50), per_class=10, validation=0.2))
    assert {name: count["a"] for name, count in counts.items()} == {
        "train": 8,
        "validation": 2,
        "test": 40,
    }


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from(["", *"pqrstuvw"]), st.integers(0, 60))
    ),
    st.sampled_from([None, 1, 4]),
    st.sampled_from([0, 0.2]),
    st.integers(0, 9),
)
def test_copies_and_groups_stay_on_one_side_and_every_class_is_trained_on(
    rows, per_class, validation, seed
):
    labels, groups, hashes = zip(("a", "", -1), ("b", "", -2), *rows, strict=True)
    chosen = split(
        table_of(labels, groups), seed, hashes, per_class=per_class, validation=validation
    )
    sides = defaultdict(set)
    for sample, fingerprint in zip(chosen.samples, hashes, strict=True):
        for tie in {fingerprint, sample.group} - {""}:
            sides[tie] |= {sample.split} - {"unused"}
    assert all(len(side) <= 1 for side in sides.values())
    assert set(chosen.classes()) == set(labels)
    used = Counter(s.label for s in chosen.samples if s.split in ("train", "validation"))
    assert max(used.values()) <= (per_class or len(labels))


@pytest.mark.parametrize(("speakers", "held"), [(2, 1), (6, 1), (10, 2), (50, 10)])
def test_about_a_fifth_of_the_speakers_are_held_out(speakers, held):
    table = table_of("abc" * 4 * speakers, [str(n // 12) for n in range(12 * speakers)])
    assert summary(split(table))["test"] == dict.fromkeys("abc", 4 * held)
    assert len({frozenset(items(split(table, seed), "test")) for seed in range(6)}) > 1


def test_patients_of_one_class_each_are_held_out_of_every_class():
    sizes = [1, 30, 5, 8, 2, 13, 7, 4, 9, 6] * 2
    groups = [str(n) for n, size in enumerate(sizes) for _ in range(size)]
    table = table_of(["ill" if int(group) < 10 else "well" for group in groups], groups)
    for seed in range(20):
        counts = summary(split(table, seed))["test"]
        assert all(12 <= counts[label] <= 31 for label in ("ill", "well"))


def test_a_run_saves_its_split_and_is_scored_on_it_alone(tmp_path):
    files = sorted(write_digits(tmp_path, range(20)).glob("*/*.png"))
    rows = [f"{f.parent.name}/{f.name},{f.parent.name},w{int(f.stem) // 4}\n" for f in files]
    (manifest := tmp_path / "list.csv").write_text("path,label,group\n" + "".join(rows))
    run = train(manifest, tmp_path / ".run", per_class=6)
    saved = list(csv.DictReader((run.out / "split.csv").read_text().splitlines()))
    assert Counter(row["split"] for row in saved) == {"train": 18, "test": 12, "unused": 30}
    assert len({row["group"] for row in saved if row["split"] == "test"}) == 1
    # The folder knows no groups, and has gained files of who knows whom.
    write_digits(tmp_path, range(20, 23))
    for data in (manifest, tmp_path, shutil.copy(run.out / "split.csv", tmp_path)):
        score = twofold.evaluate(run.out, data, device="cpu")
        assert (score.accuracy, score.count, score.split) == (run.test.accuracy, 12, "test")


def test_overlaps_in_given_splits_are_reported_with_the_score(tmp_path):
    write_digits(tmp_path / "train", range(6))
    write_digits(tmp_path / "val", range(6, 9))
    write_digits(tmp_path / "test", [5, 8, 9, 10])
    shutil.copy(tmp_path / "train" / "0" / "000.png", tmp_path / "train" / "1" / "slip.png")
    test = train(tmp_path, tmp_path / ".run").test
    assert (test.count, test.trained_on, test.in_validation, test.two_labels) == (9, 3, 3, 2)
    assert "2 of the data have a copy under another label" in str(test)
    rows = [f"{s}/{c}/00{n}.png,{c},{s},me" for s, n in (("train", 0), ("val", 6)) for c in "01"]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,split,speaker", *rows]))
    assert train(tmp_path / "list.csv", tmp_path / ".other").validation.shared_groups == 1


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_by_content_a_split_survives_mended_labels_and_new_names(seed, grouped):
    def held_out(labels, order, seed=seed):
        samples = [Sample(n, labels[n], group=f"g{n // 8}" * grouped) for n in order]
        table = choose_splits(
            Table("image", samples), order, order, Selection(by_content=True), seed
        )
        return {sample.item for sample in table.samples if sample.split == "test"}

    labels, order = ["abcd"[n % 4] for n in range(200)], list(range(200))
    before = held_out(labels, order)
    assert Counter(labels[n] for n in before) == dict.fromkeys("abcd", 10)
    assert held_out(labels, order[::-1]) == before
    assert len(held_out(labels, order, seed + 1) & before) <= 24
    for n in sorted(set(order) - before)[:3]:
        labels[n] = "d"
    assert len(held_out(labels, order) - before) <= (0 if grouped else 2)


def test_by_content_a_subset_is_not_filled_with_copies():
    table = Table("image", [Sample(n, "ab"[n % 2]) for n in range(600)])
    hashes = [n % 200 for n in range(600)]
    chosen = choose_splits(table, hashes, hashes, Selection(per_class=30, by_content=True), 0)
    assert len({hashes[row] for row in chosen.rows("train")}) > 48  # 54 by chance, and 20 at worst
