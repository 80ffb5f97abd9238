"""Which files there are below a folder, and which of them are pictures or sounds."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from twofold.data.table import Kind, LeftOut, Sample, Table

_READ: dict[Kind, str] = {
    "image": "jpg jpeg jpe jfif png webp tif tiff bmp gif avif heic heif hif pgm ppm",
    "sound": "wav wave flac ogg oga opus mp3 aif aiff aifc au caf w64 rf64",
}
_NOT_READ: dict[Kind, str] = {
    "image": "jxl jp2 dcm svg psd dng cr2 cr3 nef arw orf raf rw2",
    "sound": "m4a m4b aac wma amr 3gp webm mp4",
}
KINDS = {f".{suffix}": kind for kind, names in _READ.items() for suffix in names.split()}
UNSUPPORTED = {f".{suffix}": kind for kind, names in _NOT_READ.items() for suffix in names.split()}


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, less what is hidden and what file managers leave."""
    clutter = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "Icon\r")
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name not in clutter]
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in visible(folder) if entry.is_dir()]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every visible file below `folder`, by name. Follows links, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from walk(folder / entry.name, (*above, real))
        else:
            yield folder / entry.name


def advice(path: Path) -> str | None:
    """What to do about a picture or a sound in a format that is not read."""
    kind = UNSUPPORTED.get(path.suffix.lower())
    if kind is None:
        return None
    remedy = "save it as JPEG or PNG"
    if kind == "sound":
        whole = path.absolute()  # so that no name is taken for an option or a protocol
        command = ["ffmpeg", "-i", str(whole), str(whole.with_suffix(".wav"))]
        remedy = f"convert it with: {shlex.join(command)}"
    return f"{path.suffix[1:].upper()} is not read; {remedy}"


def sort_files(samples: Iterable[Sample], root: Path, *, listed: bool = False) -> Table:
    """A table of the files of the commoner kind, with the reason for leaving out each other one.

    Files that the user `listed` one by one are tried whatever their names end in.
    """
    files = [(s, s.item, s.item.suffix.lower()) for s in samples if isinstance(s.item, Path)]
    counts = Counter(KINDS.get(suffix) or UNSUPPORTED.get(suffix) for *_, suffix in files)
    table = Table("sound" if counts["sound"] > counts["image"] else "image", [], root=root)
    others = []
    for sample, path, suffix in files:
        is_media = suffix in KINDS or suffix in UNSUPPORTED
        if KINDS.get(suffix) == table.kind or (listed and not is_media):
            table.samples.append(sample)
        elif is_media:
            others.append((path, sample))
        else:
            table.left_out.append(LeftOut(path, "neither a picture nor a sound"))
    # A RAW file beside its JPEG, or a recording beside its conversion, is no loss.
    stems = {str(s.item).rpartition(".")[0] for s in table.samples if others and not listed}
    for path, sample in others:
        if str(path).rpartition(".")[0] in stems:
            table.left_out.append(LeftOut(path, "a file of the same name is read in its place"))
        else:
            reason = advice(path) or f"the data is mostly {table.kind}s, and this is not one"
            table.left_out.append(LeftOut.unreadable(sample, reason))
    return table
