"""MNIST's idx files, zipped or not."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from twofold.data.table import Sample, Table
from twofold.errors import InputError
from twofold.media.items import Member, Pixels

MNIST_SAMPLE = Path(__file__).parents[1] / "mnist_sample"

_NAME = re.compile(r"(train|t10k)-(images|labels)[-.]idx[13]-ubyte(\.gz)?", re.IGNORECASE)


def read_idx(root: Path) -> Table | None:
    """Read the files in `root` or where torchvision puts them under it. None if there are none."""
    for folder in (root, root / "raw", root / "MNIST" / "raw", root / "FashionMNIST" / "raw"):
        files = {
            (match[1].lower(), match[2].lower()): path
            for path in sorted(folder.glob("*"))
            if (match := _NAME.fullmatch(path.name)) and path.is_file()
        }
        if files:
            break
    else:
        return None
    table = Table("image", [], root=root)
    for prefix, split in (("train", "train"), ("t10k", "test")):
        images_file, labels_file = files.get((prefix, "images")), files.get((prefix, "labels"))
        if images_file and labels_file:
            images, labels = _read_array(images_file, 3), _read_array(labels_file, 1)
            if len(images) != len(labels):
                raise InputError(
                    f"{images_file} has {len(images):,} images, "
                    f"but {labels_file} has {len(labels):,} labels"
                )
            table.samples += (
                Sample(Member(images_file.name, number, images[number]), str(label), split)
                for number, label in enumerate(labels.tolist())
            )
        elif images_file or labels_file:
            missing = "labels-idx1" if images_file else "images-idx3"
            raise InputError(f"{folder} lacks {prefix}-{missing}-ubyte")
    return table


def _read_array(path: Path, dimensions: int) -> Pixels:
    content = path.read_bytes()
    try:
        if content.startswith(b"\x1f\x8b"):  # browsers unzip these files and keep the name
            content = gzip.decompress(content)
        magic, *shape = struct.unpack_from(f">{1 + dimensions}I", content)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if magic != 0x800 + dimensions:
        raise InputError(f"{path} is not an idx{dimensions} file of bytes")
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions)
    if not 0 < len(values) == math.prod(shape):
        raise InputError(f"{path} is damaged: it holds {len(values):,} values for a shape {shape}")
    return values.reshape(shape)
