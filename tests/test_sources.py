import gzip
import shutil
from collections import Counter

import numpy as np
import pytest

from twofold.data.idx import MNIST_SAMPLE
from twofold.data.sources import list_images, read_table
from twofold.data.splits import Selection, choose_splits
from twofold.data.table import class_indices, class_names

from helpers import refused, sample_digits, write_digits


def summary(table):
    return {split: Counter(s.label for s in samples) for split, samples in table.splits.items()}


def test_split_folders_are_found_in_any_case_and_clutter_is_ignored(tmp_path):
    write_digits(tmp_path / "Train", range(3), ["cat", "dog"])
    write_digits(tmp_path / "VALID", range(1), ["dog"])
    write_digits(tmp_path / "Train" / ".ipynb_checkpoints", range(1))
    write_digits(tmp_path / "__MACOSX", range(1))
    write_digits(tmp_path / "Train" / "cat", range(1), ["kittens"])
    (tmp_path / "Train" / "cat" / "._000.png").write_text("resource fork")
    (tmp_path / "Train" / "cat" / "notes.txt").write_text("notes")
    (tmp_path / "Train" / "dog" / "loop").symlink_to(tmp_path / "Train" / "dog")
    table = read_table(tmp_path)
    assert summary(table) == {"train": {"cat": 4, "dog": 3}, "validation": {"dog": 1}}
    assert [path.name for path in table.skipped] == ["notes.txt"]
    assert class_indices(table.splits["validation"], ["cat", "dog"]) == [1]


def test_a_class_may_be_called_train(tmp_path):
    write_digits(tmp_path, range(2), ["car", "train"])
    assert summary(read_table(tmp_path)) == {"train": {"car": 2, "train": 2}}


def test_numbered_classes_sort_by_value(tmp_path):
    write_digits(tmp_path, range(1), ["10", "2", "a", "1"])
    assert class_names(read_table(tmp_path).splits["train"]) == ["1", "2", "10", "a"]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ([], "no images in class folders"),
        (["train", "test"], "no class folders"),
        (["train/a", "train/b", "val/a", "valid/a"], "both .*val and .*valid"),
        (["only"], "two classes or more"),
        (["test/a", "test/b"], "no training images"),
    ],
)
def test_unusable_layouts_are_explained(folders, message, tmp_path):
    write_digits(tmp_path, range(2), folders)
    with refused(message):
        choose_splits(read_table(tmp_path), Selection(), 0)


@pytest.mark.parametrize(
    ("folder", "name", "zipped"),
    [
        (".", "{}-{}-ubyte.gz", True),
        ("MNIST/raw", "{}.{}-ubyte", False),
        (".", "{}-{}-ubyte.gz", False),
    ],
)
def test_idx_files_are_read_however_they_are_named(folder, name, zipped, tmp_path):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    for kind, rank in [("images", "idx3"), ("labels", "idx1")]:
        content = (MNIST_SAMPLE / f"train-{kind}-{rank}-ubyte.gz").read_bytes()
        target = tmp_path / folder / name.format(f"t10k-{kind}", rank)
        target.write_bytes(content if zipped else gzip.decompress(content))
    samples = read_table(tmp_path).splits["test"]
    assert np.array_equal([s.picture for s in samples], sample_digits().reshape(-1, 28, 28))
    assert [s.label for s in samples] == [str(row // 500) for row in range(5000)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.unlink(), "lacks train-images"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_bytes(gzip.decompress(path.read_bytes())[:5000]), "damaged"),
        (lambda path: path.write_text("<html>404 Not Found</html>"), "not an idx3 file"),
    ],
)
def test_broken_idx_files_are_named(change, message, tmp_path):
    shutil.copytree(MNIST_SAMPLE, tmp_path, dirs_exist_ok=True)
    change(tmp_path / "train-images-idx3-ubyte.gz")
    with refused(message):
        read_table(tmp_path)


def test_subsets_are_even_seeded_and_nested(digits):
    table = read_table(digits)

    def subset(count, seed):
        splits = choose_splits(table, Selection(per_class=count), seed)
        assert splits["test"] == table.splits["test"]
        assert Counter(s.label for s in splits["train"]) == dict.fromkeys("012", min(count, 20))
        return set(splits["train"])

    assert subset(5, 0) == subset(5, 0) != subset(5, 1)
    assert subset(5, 0) < subset(10, 0) < subset(99, 0)


@pytest.mark.parametrize(("selection", "kept"), [(Selection(), 16), (Selection(per_class=3), 3)])
def test_data_without_splits_gets_a_test_split(selection, kept, digits):
    splits = choose_splits(read_table(digits / "train"), selection, 0)
    assert Counter(s.label for s in splits["test"]) == dict.fromkeys("012", 20 - kept)
    assert len({*splits["train"], *splits["test"]}) == 60


def test_inputs_to_predict_keep_their_order(digits):
    file = digits / "train" / "2" / "003.png"
    assert list_images([file, digits / "test" / "1"]) == [file, *sorted(digits.glob("test/1/*"))]
    with refused("nowhere does not exist"):
        list_images(["nowhere"])
