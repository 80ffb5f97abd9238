"""Sources that pack many samples into a file: idx, CIFAR and parquet, and their downloads."""

import gzip
import hashlib
import io
import json
import os
import pickle
import shutil
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet
from torchvision import datasets

import twofold
from twofold.data.sources.any_source import read_table
from twofold.data.sources.downloads import DOWNLOADS
from twofold.data.sources.idx import MNIST_SAMPLE

from helpers import pixels_of, refused, sample_digits, summary, train, write_tones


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
    table = read_table(tmp_path)
    assert np.array_equal(pixels_of(table, (28, 28), 1), sample_digits().reshape(-1, 28, 28, 1))
    assert [s[1:3] for s in table.samples] == [(str(row // 500), "test") for row in range(5000)]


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


PICTURES = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), dtype=np.uint8)
PLANES = PICTURES.transpose(0, 3, 1, 2).reshape(4, -1)
NAMES, LABELS = ["ship", "cat", "frog"], [2, 0, 1, 0]


class Python2Pickler(pickle._Pickler):
    """Writes text and bytes alike as byte strings, as the official files have them."""

    def save_string(self, value):
        content = value.encode() if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(content)) + content)

    dispatch = pickle._Pickler.dispatch | {bytes: save_string, str: save_string}


def python_2(thing):
    Python2Pickler(file := io.BytesIO(), 2).dump(thing)
    return file.getvalue().replace(b"numpy._core", b"numpy.core")


def python_form(hundred, dumps=python_2):
    labels, names = ("fine_labels", "fine_label_names") if hundred else ("labels", "label_names")
    batch = dumps({"data": PLANES, "coarse_labels": [0] * 4, labels: LABELS})
    files = ("train", "test", "meta") if hundred else ("data_batch_1", "test_batch", "batches.meta")
    return dict(zip(files, (batch, batch, dumps({names: NAMES})), strict=True))


def binary_form(hundred):
    batch = np.column_stack([*[[1] * 4] * hundred, LABELS, PLANES]).astype(np.uint8).tobytes()
    names = "\n".join([*NAMES, "", ""]).encode()
    if hundred:
        return {"train.bin": batch, "test.bin": batch, "fine_label_names.txt": names}
    return {"data_batch_1.bin": batch, "test_batch.bin": batch, "batches.meta.txt": names}


def write_files(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("cifar-10-batches-py", python_form(False)),
        ("cifar-100-python", python_form(True)),
        ("cifar-10-batches-bin", binary_form(False)),
        ("cifar-100-binary", binary_form(True)),
        *[(".", python_form(False, partial(pickle.dumps, protocol=n))) for n in (2, 4, 5)],
    ],
)
def test_each_form_of_cifar_gives_its_pictures_and_names(folder, files, tmp_path):
    write_files(tmp_path / folder, files)
    table = read_table(tmp_path)
    assert np.array_equal(pixels_of(table, (32, 32)), [*PICTURES, *PICTURES])
    expected = [(NAMES[label], split) for split in ("train", "test") for label in LABELS]
    assert [sample[1:3] for sample in table.samples] == expected
    assert table.classes() == NAMES


def test_the_python_form_here_is_one_that_torchvision_reads(tmp_path, monkeypatch):
    write_files(tmp_path / "cifar-100-python", python_form(True))
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    assert np.array_equal(datasets.CIFAR100(tmp_path).data, PICTURES)


def test_a_pickle_cannot_run_code(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_files(tmp_path, python_form(False) | {"test_batch": pickle.dumps({"data": Hostile()})})
    with refused("test_batch: it asks to run posix.mkdir"):
        read_table(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("files", [python_form(True), binary_form(True)])
def test_a_cifar_file_that_is_cut_short_is_named(files, tmp_path):
    name = next(iter(files))
    write_files(tmp_path, files | {name: files[name][:5000]})
    with refused(f"cannot read .*{name}"):
        read_table(tmp_path)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


def write_shard(path, names=None, **columns):
    table = pyarrow.table(columns)
    features = {
        column: {"names": each, "_type": "ClassLabel"} for column, each in (names or {}).items()
    }
    notes = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table.replace_schema_metadata(notes), path, row_group_size=1)


@pytest.mark.parametrize("name", ["data/{}-0000{}-of-00002.parquet", "set/{}/000{}.parquet"])
def test_parquet_shards_give_their_pictures_and_names(name, tmp_path):
    names = {"fine_label": NAMES, "coarse_label": ["all"]}
    for split in ("train", "val"):
        for part, rows in enumerate([slice(0, 3), slice(3, 4)]):
            cells, labels = list(map(png, PICTURES[rows])), LABELS[rows]
            columns = {"img": cells, "coarse_label": [0] * len(cells), "fine_label": labels}
            write_shard(tmp_path / name.format(split, part), names, **columns)
    table = read_table(tmp_path)
    assert np.array_equal(pixels_of(table, (32, 32)), [*PICTURES, *PICTURES])
    expected = [(NAMES[label], split) for split in ("train", "validation") for label in LABELS]
    assert [sample[1:3] for sample in table.samples] == expected
    assert table.classes() == NAMES


def test_parquet_rows_without_a_label_or_a_picture_are_left_out(tmp_path):
    Image.fromarray(PICTURES[1]).save(tmp_path / "beside.png")
    cells = [png(PICTURES[0]), {"bytes": None, "path": "beside.png"}, None, *map(png, PICTURES[2:])]
    shard = tmp_path / "data" / "all.parquet"
    write_shard(shard, {"label": NAMES}, image=cells, label=[0, 1, 1, -1, None])
    found = twofold.inspect(shard)
    assert found.splits == {"all": {"ship": 1, "cat": 1}}
    assert [entry["path"][-2:] for entry in found.left_out] == ["#2", "#3", "#4"]


def test_parquet_may_hold_sound_with_speakers_and_labels_as_text(tmp_path):
    files = sorted(write_tones(tmp_path / "clips", range(2)).glob("*/*"))
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    labels = [file.parent.name for file in files]
    write_shard(tmp_path / "set" / "a.parquet", audio=cells, label=labels, speaker_id=[0, 1, 0, 1])
    found, expected = twofold.inspect(tmp_path / "set"), twofold.inspect(tmp_path / "clips")
    assert (found.kind, found.groups) == ("sound", 2)
    assert (found.splits, found.sizes) == (expected.splits, expected.sizes)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/train.parquet", "b/train.parquet"], "several configurations"),
        (["train-00000-of-00002.parquet", "test-00000-of-00001.parquet"], "2 shards, of which 1"),
    ],
)
def test_ambiguous_or_missing_shards_are_explained(names, message, tmp_path):
    for name in names:
        write_shard(tmp_path / name, image=[png(PICTURES[0])], label=[0])
    with refused(message):
        read_table(tmp_path)


def test_addresses_and_checksums_are_torchvisions():
    for name, kind in {"mnist": datasets.MNIST, "fashion-mnist": datasets.FashionMNIST}.items():
        assert DOWNLOADS[name] == (kind.mirrors[0], "md5", dict(kind.resources))
    for name, kind in {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}.items():
        address = kind.url.removesuffix(kind.filename)
        assert DOWNLOADS[name] == (address, "md5", {kind.filename: kind.tgz_md5})


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server with a small stand-in for CIFAR-10. Gives its archive, and the requests."""
    write_files(tmp_path / "cifar-10-batches-py", python_form(False))
    base, requests = tmp_path / "cifar10" / "cifar-10-python", []
    archive = tmp_path / shutil.make_archive(base, "gztar", tmp_path, "cifar-10-batches-py")
    checksum = hashlib.md5(archive.read_bytes()).hexdigest()
    monkeypatch.setitem(DOWNLOADS["cifar10"].checksums, archive.name, checksum)

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("TWOFOLD_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield archive, requests
        server.shutdown()


def test_a_name_is_downloaded_once(mirror, tmp_path, capsys):
    assert summary(read_table("cifar10"))["test"] == {"ship": 2, "cat": 1, "frog": 1}
    assert "Downloading cifar-10-python.tar.gz (100%)" in capsys.readouterr().err
    assert twofold.load(train("cifar10", tmp_path / "run").out).classes == NAMES
    assert mirror[1] == ["/cifar10/cifar-10-python.tar.gz"]


def test_a_failed_download_keeps_nothing_and_says_what_to_put_where(mirror, cache):
    archive, folder = mirror[0], cache / "data" / "cifar10"
    right = archive.read_bytes()
    archive.write_text("<html>Sign in to this network</html>")
    with refused(f"wrong checksum.*Put http.*/{archive.name} in {folder}"):
        read_table("cifar10")
    assert not list(folder.glob("*cifar*"))
    with refused("404.*Put .*train-images-idx3-ubyte.gz, .*t10k-labels-idx1-ubyte.gz in"):
        read_table("mnist")
    (folder / archive.name).write_bytes(right[:-9])
    with refused("has the wrong checksum; remove it"):
        read_table("cifar10")
    (folder / archive.name).write_bytes(right)
    assert len(read_table("cifar10").samples) == 8


@pytest.mark.parametrize(
    "names",
    [
        ("data/train-00000-of-00001", "data/eval-00000-of-00001"),
        ("default/partial-train/0000", "default/partial-validation/0000"),
    ],
)
def test_the_hubs_other_names_for_splits_and_a_stray_picture(names, tmp_path):
    cells = [png(np.full((4, 4), n, np.uint8)) for n in range(2)]
    for name in names:
        write_shard(tmp_path / f"{name}.parquet", image=cells, label=["a", "b"], age=["x", "x"])
    (tmp_path / "banner.png").write_bytes(cells[0]["bytes"])
    counts = {"a": 1, "b": 1}
    assert summary(read_table(tmp_path)) == {"train": counts, "validation": counts}
    assert read_table(tmp_path, "age").classes() == ["x"]
