"""A tar or zip archive, unpacked once into the cache."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from filelock import FileLock

from twofold.console import say
from twofold.data.cache import cache_folder, key, stamp
from twofold.data.files import subfolders, visible
from twofold.data.table import split_named
from twofold.storage import reading

_SUFFIXES = ".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2"
_NAMES = "utf-8"
"""Info-ZIP and macOS write names so, without the flag that says it."""
# zipfile raises RuntimeError for a password, and for a compression that it lacks.
_FAULTS = tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def unpacked(archive: Path) -> Path:
    """The folder of the archive's data. It is unpacked again whenever the archive changes."""
    home = cache_folder("archives", f"{key(str(archive.resolve())):x}")
    folder = home / f"{key(stamp(archive.stat()), _NAMES):x}"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        if not folder.is_dir():
            say(f"Unpacking {archive} into {folder}")
            for outdated in subfolders(home):
                shutil.rmtree(outdated)
            try:
                with reading(archive, *_FAULTS):
                    _unpack(archive, home / "partial")
                (home / "partial").rename(folder)
            finally:
                shutil.rmtree(home / "partial", ignore_errors=True)
    while _only_wraps(folder):
        (folder,) = subfolders(folder)
    return folder


def _only_wraps(folder: Path) -> bool:
    """Whether its one folder is the data, and not a split, nor the files of a manifest."""
    inner = subfolders(folder)
    if len(inner) != 1 or split_named(inner[0].name) or inner[0].is_symlink():
        return False
    deeper = subfolders(inner[0])
    if any(entry.name.lower().endswith((".csv", ".tsv", ".jsonl")) for entry in visible(folder)):
        return any(split_named(each.name) and subfolders(each) for each in deeper)
    return len(visible(folder)) == 1 or len(deeper) > 1


def _unpack(archive: Path, folder: Path) -> None:
    """Nothing is written outside `folder`, nor more than the disk has room for."""
    folder.mkdir()
    room = shutil.disk_usage(folder).free

    def reserve(size: int) -> None:
        nonlocal room
        if (room := room - size) < 0:
            raise ValueError(f"unpacked, it does not fit the disk of {folder.parent}")

    def checked(member: tarfile.TarInfo, target: str) -> tarfile.TarInfo:
        reserve(member.size)
        return tarfile.data_filter(member, target)

    if archive.suffix.lower() == ".zip":
        try:
            zipped = zipfile.ZipFile(archive, metadata_encoding=_NAMES)
        except UnicodeDecodeError:
            raise ValueError("its names are not in UTF-8; unpack it, and give the folder") from None
        with zipped:
            reserve(sum(member.file_size for member in zipped.infolist()))
            for member in zipped.infolist():
                member.filename = member.filename.replace("\\", "/")  # from old Windows tools
                zipped.extract(member, folder)
    else:
        with tarfile.open(archive) as tarred:
            tarred.extractall(folder, filter=checked)
