"""Labels in tables and in files' names, as other programs and data sets keep them."""

import json
import shutil

import pyarrow as pa
import pytest
from pyarrow import parquet

import twofold
from twofold.data.sources.any_source import read_table

from helpers import refused, train, write_digits

PETS = "cat", "dog"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def lines(path, *rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(rows) + "\n", encoding="utf-8")


def found(source, column=None):
    table = read_table(source, column)
    return {table.name(sample.item): (sample.label, sample.split) for sample in table.samples}


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet", "one-hot"])
def test_a_table_in_each_splits_folder(form, tmp_path):
    expected, rows = {}, [{"file_name": f"{n}.jpg", "label": PETS[n % 2]} for n in range(4)]
    for name, split in {"train": "train", "valid": "validation", "test": "test"}.items():
        folder = tmp_path / name
        touch(folder, *(row["file_name"] for row in rows))
        expected |= {f"{name}/{row['file_name']}": (row["label"], split) for row in rows}
        if form == "jsonl":
            lines(folder / "metadata.jsonl", *map(json.dumps, rows))
        elif form == "csv":
            lines(folder / "metadata.csv", "file_name,label", *(",".join(r.values()) for r in rows))
        elif form == "parquet":
            parquet.write_table(pa.Table.from_pylist(rows), folder / "metadata.parquet")
        else:
            cells = (f"{n}.jpg, 0, {1 - n % 2}, {n % 2}" for n in range(4))
            lines(folder / "_classes.csv", "filename, Unlabeled, cat, dog", *cells)
    assert found(tmp_path) == expected
    assert (
        found(shutil.make_archive(tmp_path.with_name(f"{form}-set"), "zip", tmp_path)) == expected
    )


@pytest.mark.parametrize("header", ["id,label", "id,breed", "image_id,target", None])
@pytest.mark.parametrize("name", ["labels.csv", "train.csv", "meta/trainLabels.csv"])
def test_bare_ids_name_the_training_files_and_not_the_unlabelled_ones(header, name, tmp_path):
    touch(tmp_path, *(f"{folder}/{n}.jpg" for folder in ("train", "test") for n in range(1, 7)))
    lines(tmp_path / name, *filter(None, [header]), *(f"{n},{PETS[n % 2]}" for n in range(1, 7)))
    lines(tmp_path / "sample_submission.csv", "id,label", *(f"{n},cat" for n in range(1, 7)))
    assert found(tmp_path) == {f"train/{n}.jpg": (PETS[n % 2], "train") for n in range(1, 7)}


def test_a_table_for_each_split_beside_one_folder(tmp_path):
    touch(tmp_path, *(f"images/{name}.png" for name in "abcd"))
    lines(tmp_path / "train.csv", "image,label", "a,cat", "b,dog")
    lines(tmp_path / "val.csv", "image,label", "c,cat")
    lines(tmp_path / "test.csv", "image,width", "d,3")
    splits = {"a": ("cat", "train"), "b": ("dog", "train"), "c": ("cat", "validation")}
    assert found(tmp_path) == {f"images/{name}.png": each for name, each in splits.items()}


def test_a_name_that_fits_two_files_or_another_rows_file_is_not_guessed(tmp_path):
    touch(tmp_path, "images/a/1.jpg", "images/b/1.jpg", "images/b/2.jpg")
    lines(tmp_path / "list.csv", "path,label", "1.jpg,cat", "2.jpg,dog")
    with refused("line 2: '1.jpg' could be any of .*a/1.jpg, .*b/1.jpg"):
        read_table(tmp_path / "list.csv")
    lines(
        tmp_path / "list.csv",
        "path,label",
        "a/1.jpg,cat",
        "b/1.jpg,dog",
        "a/2.jpg,cat",
        "b/2.jpg,dog",
    )
    assert list(found(tmp_path / "list.csv")) == [
        *("images/a/1.jpg", "images/b/1.jpg", "a/2.jpg", "images/b/2.jpg")
    ]


@pytest.mark.parametrize("start", ["/data/upload/1/", "/data/local-files/?d=upload/1/"])
@pytest.mark.parametrize("source", ["", "export.csv", "export.json"])
def test_label_studios_exports(start, source, tmp_path):
    touch(tmp_path, *(f"upload/1/f{n}.jpg" for n in range(5)))
    rows = (f"{n},1,{PETS[n % 2]},{n},{start}f{n}.jpg,1.5" for n in range(4))
    lines(tmp_path / "export.csv", "annotation_id,annotator,choice,id,image,lead_time", *rows)
    tasks = [{"id": n, "data": {"image": f"{start}f{n}.jpg"}, "annotations": []} for n in range(5)]
    for n, task in enumerate(tasks[:4]):
        for label, cancelled in (PETS[n % 2], False), ("skipped", True):
            result = {"from_name": "choice", "value": {"choices": [label]}}
            task["annotations"].append({"result": [result], "was_cancelled": cancelled})
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    expected = {f"upload/1/f{n}.jpg": (PETS[n % 2], "train") for n in range(4)}
    assert found(tmp_path / source) == expected


@pytest.mark.parametrize("name", ["train/{}.{}.jpg", "images/{}_{}.png", "{} ({}).jpg"])
def test_labels_in_the_files_names(name, tmp_path):
    names = {name.format(pet, n): (pet, "train") for pet in PETS for n in range(3)}
    touch(tmp_path, *names, *(["test1/1.jpg"] if name.startswith("train") else ()))
    assert found(tmp_path) == names


def test_a_cameras_names_are_no_labels_and_class_folders_outrank_names(tmp_path):
    touch(tmp_path / "a", *(f"{start}_{n}.jpg" for start in ("IMG", "DSC") for n in range(3)))
    with refused("no labelled images"):
        read_table(tmp_path / "a")
    touch(tmp_path / "b", *(f"{word}/{who}_1.wav" for word in ("yes", "no") for who in PETS))
    assert read_table(tmp_path / "b").classes() == ["no", "yes"]
    assert read_table(tmp_path / "b", "filename").classes() == list(PETS)


@pytest.mark.parametrize("folders", [("part_1", "part_2"), ("vienna", "sydney")])
def test_an_ambiguous_label_column_is_asked_for_and_then_remembered(folders, tmp_path, command):
    data = write_digits(tmp_path / "data", range(10), folders)
    rows = []
    for n, file in enumerate(sorted(data.glob("*/*"))):
        file.rename(file.with_name(f"img{n}.png"))
        rows.append(f"img{n},{('benign', 'malignant')[n % 2]},{50 + 10 * (n % 3)}")
    lines(data / "metadata.csv", "image_id,dx,age", *rows)
    status, *_ = command("train", data, "--out", tmp_path / "run")
    assert "--label-column NAME, from 'image_id', 'dx', 'age'" in status
    with refused("unknown --label-column 'dxx'"):
        twofold.inspect(data, label_column="dxx")
    assert twofold.inspect(data, label_column="folder").classes == sorted(folders)
    run = train(data, tmp_path / "run", label_column="dx")
    assert list(run.test.classes) == ["benign", "malignant"]
    assert twofold.evaluate(run, data, device="cpu").accuracy == run.test.accuracy
    assert train(data, run, resume=True) == run


def test_a_table_beside_class_folders_gives_groups_or_must_agree(tmp_path):
    names = [f"{pet}/{n}.jpg" for pet in PETS for n in range(4)]
    touch(tmp_path, *names)
    rows = [f"{name},{name[0]},p{name[4]}" for name in names]
    lines(tmp_path / "notes.csv", "file,kind,patient", *rows)
    table = read_table(tmp_path)
    assert [(s.label, s.group) for s in table.samples] == [(n[:3], f"p{n[4]}") for n in names]
    lines(tmp_path / "notes.csv", "file,label", *(f"{name},cat" for name in names[:5]))
    with refused("disagree on 1 labels, such as that of dog/0.jpg"):
        read_table(tmp_path)


def test_a_runs_own_tables_in_the_datas_folder_are_not_taken_for_its_labels(digits, tmp_path):
    data = shutil.copytree(digits / "train", tmp_path / "data")
    before = found(data)
    train(data, data / "run", report=True)
    train(data, data)
    assert found(data) == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.csv", "path,label\n0.jpg,é".encode("cp1252"), "not in UTF-8"),
        ("labels.xlsx", b"", "labels.xlsx as a CSV file"),
        ("meta/v1/labels.json", b"{}", "labels.json as a CSV file"),
    ],
)
def test_parts_are_no_classes_where_their_table_cannot_be_read(name, content, message, tmp_path):
    touch(tmp_path, "part_1/0.jpg", "part_2/1.jpg", name)
    (tmp_path / name).write_bytes(content)
    with refused(message):
        read_table(tmp_path)


@pytest.mark.parametrize("spell", [str.upper, lambda pet: pet[::-1]])
def test_one_table_for_all_splits_keeps_them_apart(spell, tmp_path):
    files = {f"{split}/{pet}/1.jpg": (pet, split) for split in ("train", "test") for pet in PETS}
    touch(tmp_path, *files)
    lines(tmp_path / "all.csv", "path,label", *(f"{f},{spell(p)}" for f, (p, _) in files.items()))
    assert {f: split for f, (_, split) in found(tmp_path).items()} == {
        f: f.split("/")[0] for f in files
    }


@pytest.mark.parametrize(
    "rows",
    [
        ["id,label", "0,tabby", "5,pug"],
        ["file,width,licence", *(f"{n},64,CC{n % 2}" for n in range(10))],
    ],
)
def test_a_list_of_classes_or_of_facts_changes_nothing(rows, tmp_path):
    touch(tmp_path, *(f"{PETS[n // 5]}/{n}.jpg" for n in range(10)))
    before = found(tmp_path)
    lines(tmp_path / "list.csv", *rows)
    assert found(tmp_path) == before


def test_a_missing_training_file_is_not_replaced_by_its_namesake_in_the_test(tmp_path):
    touch(tmp_path, *(f"train/{n}.jpg" for n in range(5)), *(f"test/{n}.jpg" for n in range(6)))
    lines(tmp_path / "train.csv", "id,label", *(f"{n},{PETS[n % 2]}" for n in range(6)))
    assert list(found(tmp_path)) == [*(f"train/{n}.jpg" for n in range(5)), "5"]
