"""Public data sets by name. Addresses and checksums are those of torchvision and torchaudio."""

import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from filelock import FileLock

from twofold.console import Progress
from twofold.data.cache import cache_folder
from twofold.errors import InputError, listing


class Download(NamedTuple):
    address: str
    algorithm: str
    checksums: dict[str, str]
    """By file name."""


def _idx(*checksums: str) -> dict[str, str]:
    parts = ("images-idx3", "labels-idx1")
    names = [f"{split}-{part}-ubyte.gz" for split in ("train", "t10k") for part in parts]
    return dict(zip(names, checksums, strict=True))


_CIFAR, _SPEECH = "https://www.cs.toronto.edu/~kriz/", "http://download.tensorflow.org/data/"
_SPEECH_V1 = "743935421bb51cccdb6bdd152e04c5c70274e935c82119ad7faeec31780d811d"
_SPEECH_V2 = "af14739ee7dc311471de98f5f9d2c9191b18aedfe957f4a6ff791c709868ff58"
DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "md5",
        _idx(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "md5",
        _idx(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    "cifar10": Download(
        _CIFAR, "md5", {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"}
    ),
    "cifar100": Download(
        _CIFAR, "md5", {"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"}
    ),
    "speech-commands": Download(_SPEECH, "sha256", {"speech_commands_v0.01.tar.gz": _SPEECH_V1}),
    "speech-commands-v2": Download(_SPEECH, "sha256", {"speech_commands_v0.02.tar.gz": _SPEECH_V2}),
}


def downloaded(name: str) -> Path:
    """The data set's one archive, or else the folder of its files. Fetches what is not there."""
    download, folder = DOWNLOADS[name], cache_folder("data", name)
    mirror = os.environ.get("TWOFOLD_MIRROR")
    address = f"{mirror.rstrip('/')}/{name}/" if mirror else download.address
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for file in (folder / file_name for file_name in download.checksums):
            if file.exists():
                if not _is_right(file, file.name, download):
                    raise InputError(f"{file} has the wrong checksum; remove it, and try again")
                continue
            try:
                _fetch(address + file.name, file, download)
            except (OSError, HTTPException, ValueError) as error:
                missing = [address + n for n in download.checksums if not (folder / n).exists()]
                raise InputError(
                    f"cannot download {name} ({error}). Put {listing(missing)} in {folder}, "
                    "not unpacked"
                ) from error
    return file if len(download.checksums) == 1 else folder


def _fetch(url: str, file: Path, download: Download) -> None:
    partial = file.with_name(f".{file.name}.partial")
    try:
        with urlopen(url, timeout=30) as response, partial.open("wb") as sink:
            size = int(response.headers.get("Content-Length") or 0)
            with Progress(f"Downloading {file.name}", size or 1) as progress:
                while block := response.read(1 << 18):
                    sink.write(block)
                    progress.advance(len(block) if size else 0)
                progress.line()
        if not _is_right(partial, file.name, download):
            raise ValueError(f"{file.name} came with the wrong checksum")
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _is_right(file: Path, name: str, download: Download) -> bool:
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, download.algorithm).hexdigest()
    return digest == download.checksums[name]
