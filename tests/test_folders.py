"""Class folders and archives, and the layouts of ImageNet and Speech Commands."""

import io
import shutil
import tarfile
import zipfile
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.io import savemat

from twofold.data.sources.any_source import read_table
from twofold.tasks import choose_task

from helpers import pixels_of, refused, summary, train, write_digits, write_tones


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
    assert [(e.item.name, e.label) for e in table.left_out] == [("notes.txt", None)]
    assert choose_task(table.classes()).targets([table.samples[-1].label]).tolist() == [1]


def test_splits_are_found_within_longer_names(tmp_path):
    write_digits(tmp_path, range(2), ["training_set/a", "training_set/b", "seg-test/a"])
    assert summary(read_table(tmp_path)) == {"train": {"a": 2, "b": 2}, "test": {"a": 2}}


@pytest.mark.parametrize("inner", ["", "clips/"])
def test_a_manifest_outranks_folders_that_are_not_its_classes(inner, tmp_path):
    data = write_digits(tmp_path / "data", range(2), [f"{inner}ann", f"{inner}bob"])
    rows = [f"{inner}{who}/00{n}.png,{'xy'[n]}" for who in ("ann", "bob") for n in (0, 1)]
    (data / "labels.csv").write_text("\n".join(["path,label", *rows]))
    for source in (data, shutil.make_archive(tmp_path / "set", "zip", data)):
        assert summary(read_table(source)) == {"train": {"x": 2, "y": 2}}


def test_other_tables_beside_class_folders_change_nothing(tmp_path):
    write_digits(tmp_path, range(2), ["a", "b"])
    (tmp_path / "guesses.csv").write_text("path,label\na/000.png,b")
    (tmp_path / "prices.csv").write_text("thing,price\nlamp,3")
    assert summary(read_table(tmp_path)) == {"train": {"a": 2, "b": 2}}


def test_a_class_may_be_called_train(tmp_path):
    write_digits(tmp_path, range(2), ["car", "train"])
    assert summary(read_table(tmp_path)) == {"train": {"car": 2, "train": 2}}


def test_numbered_classes_sort_by_value(tmp_path):
    write_digits(tmp_path, range(1), ["10", "2", "a", "1"])
    assert read_table(tmp_path).classes() == ["1", "2", "10", "a"]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ([], "no labelled images or sounds"),
        (["train", "test"], "no class folders"),
        (["train/a", "train/b", "val/a", "valid/a"], "both .*val and .*valid"),
        (["only"], "two classes or more"),
        (["set/a", "set/b"], "If the classes are inside .*set, give that"),
        (["test/a", "test/b"], "no training images"),
        (["bus", "train/steam", "train/electric"], "train looks like a split and .*bus does not"),
        (["train_images", "test_images"], "no class folders"),
        (["train", "test1"], "no class folders"),
        (["Cat", "cat", "dog"], "'Cat', 'cat' differ only in letter case"),
        (["train/Cat", "train/dog", "test/cat"], "'Cat', 'cat' differ only in letter case"),
    ],
)
def test_unusable_layouts_are_explained(folders, message, tmp_path):
    write_digits(tmp_path, range(2), folders)
    with refused(message):
        train(tmp_path, tmp_path / ".run")


def test_files_in_other_formats_count_as_damaged_unless_a_twin_is_read(tmp_path):
    write_tones(tmp_path, range(2))
    for name in ("000.m4a", "scan.dcm", "cover.jpg", "000.json"):
        (tmp_path / "low" / name).write_text("not read")
    table = read_table(tmp_path)
    assert (table.kind, len(table.samples), len(table.left_out)) == ("sound", 4, 4)
    cover, scan = table.damaged
    assert "mostly sounds" in cover.reason
    assert "DCM is not read" in scan.reason


def test_a_zips_names_are_utf_8_with_or_without_the_flag(digits, tmp_path):
    for name, encoding in ("good.zip", "utf-8"), ("old.zip", "cp850"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for label in ("cafXX", "dog"):
                archive.write(digits / "train/0/000.png", f"{label}/1.png")
        content = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(content.replace(b"XX/", "é/".encode(encoding).rjust(3, b"e")))
    assert read_table(tmp_path / "good.zip").classes() == ["café", "dog"]
    with refused("names are not in UTF-8; unpack it"):
        read_table(tmp_path / "old.zip")


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_is_its_folder_and_is_never_served_stale(form, digits, tmp_path, cache):
    data = shutil.copytree(digits, tmp_path / "data")
    for _ in range(2):
        archive = shutil.make_archive(tmp_path / "set", form, tmp_path, "data")
        ours, expected = read_table(archive), read_table(data)
        assert summary(ours) == summary(expected)
        assert np.array_equal(pixels_of(ours, (28, 28)), pixels_of(expected, (28, 28)))
        write_digits(data / "train", range(50, 55))
    assert len(list(cache.glob("archives/*/*/data"))) == 1


def test_a_bad_archive_is_refused_and_leaves_nothing(digits, tmp_path, cache, monkeypatch):
    with tarfile.open(tmp_path / "out.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../escaped.png"), io.BytesIO())
    with refused("cannot read .*out.tar.*outside"):
        read_table(tmp_path / "out.tar")
    whole = Path(shutil.make_archive(tmp_path / "whole", "gztar", digits))
    (tmp_path / "cut.tgz").write_bytes(whole.read_bytes()[:9000])
    with refused("cannot read .*cut.tgz"):
        read_table(tmp_path / "cut.tgz")
    with zipfile.ZipFile(tmp_path / "large.zip", "w") as archive:
        archive.writestr("a/1.png", bytes(2000))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    for archive in (tmp_path / "large.zip", whole):
        with refused("does not fit the disk"):
            read_table(archive)
    assert not list(cache.rglob("*.png"))


@pytest.mark.parametrize("line", ["{}/{}\n", "./{}/{}\r\n", "{}\\{} \n\n"])
def test_speech_commands_follows_its_lists_by_word_and_name(line, tmp_path):
    for word in ("yes", "no", "_background_noise_"):
        (tmp_path / word).mkdir()
        for speaker in "abc":
            (tmp_path / word / f"{speaker}_nohash_0.wav").touch()
    unlisted = read_table(tmp_path)
    assert [(s.label, s.group) for s in unlisted.samples] == [*product(["no", "yes"], "abc")]
    listed = [("yes", "a_nohash_0.wav"), ("no", "absent_nohash_0.wav")]
    (tmp_path / "testing_list.txt").write_text("".join(line.format(*pair) for pair in listed))
    (tmp_path / "validation_list.txt").write_text(line.format("no", "b_nohash_0.wav"))
    expected = {"train": {"yes": 2, "no": 2}, "validation": {"no": 1}, "test": {"yes": 1}}
    table = read_table(tmp_path)
    assert summary(table) == expected
    assert table.notes == ["Lines of testing_list.txt that match no file: no/absent_nohash_0"]
    (tmp_path / "validation_list.txt").write_text(line.format(*listed[0]))
    assert (
        read_table(tmp_path).notes[1] == "Lines in both lists, which count as test: yes/a_nohash_0"
    )


WNIDS, TRUTH = ["n01", "n02", "n03"], ["n03", "n01", "n03", "n02"]


def write_devkit(root):
    folder, order = root / "ILSVRC2012_devkit_t12" / "data", ["n02", "n03", "n01"]
    folder.mkdir(parents=True)
    synsets = np.array(list(enumerate(order, 1)), [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(folder / "meta.mat", {"synsets": synsets})
    lines = [f"{order.index(name) + 1}\n" for name in TRUTH]
    (folder / "ILSVRC2012_validation_ground_truth.txt").write_text("".join(lines))


def write_devkit_archive(root):
    write_devkit(root / ".hidden")
    shutil.make_archive(
        root / "ILSVRC2012_devkit_t12", "gztar", root / ".hidden", "ILSVRC2012_devkit_t12"
    )


def write_kaggle(root):
    rows = [f"ILSVRC2012_val_{n:08},{name} 1 2 3 4 \n" for n, name in enumerate(TRUTH, 1)]
    (root / "LOC_val_solution.csv").write_text("ImageId,PredictionString\n" + "".join(rows[::-1]))


def write_lines(root):
    (root / "imagenet_2012_validation_synset_labels.txt").write_text("\n".join(TRUTH))


@pytest.mark.parametrize("inner", [".", "ILSVRC/Data/CLS-LOC"])
@pytest.mark.parametrize("write", [write_devkit, write_devkit_archive, write_kaggle, write_lines])
def test_imagenets_flat_validation_folder_gets_its_labels(write, inner, tmp_path):
    write_digits(tmp_path / inner / "train", range(2), WNIDS)
    (flat := tmp_path / inner / "val").mkdir()
    for number in (1, 3, 4):
        (flat / f"ILSVRC2012_val_{number:08}.JPEG").touch()
    with refused("without their labels; put one of these beside it: LOC_val_solution.csv"):
        read_table(tmp_path)
    write(tmp_path)
    assert summary(read_table(tmp_path))["train"] == dict.fromkeys(WNIDS, 2)
    for table in (read_table(tmp_path), read_table(flat)):
        assert [table.samples[r].label for r in table.rows("validation")] == ["n03", "n03", "n02"]
