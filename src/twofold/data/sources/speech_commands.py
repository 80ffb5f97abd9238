"""Speech Commands: a folder a word, and lists of the held-out clips."""

from pathlib import Path

from twofold.data.files import sort_files
from twofold.data.sources.folders import class_files
from twofold.data.table import LeftOut, Table
from twofold.errors import listing
from twofold.storage import reading

_LISTS = {"validation": "validation_list.txt", "test": "testing_list.txt"}
_NOISE, _AFTER_SPEAKER = "_background_noise_", "_nohash_"


def read_speech_commands(root: Path) -> Table | None:
    """Without the lists, the speakers' ids in the files' names still keep speakers apart."""
    lists = {split: root / name for split, name in _LISTS.items() if (root / name).is_file()}
    words = (word for word in ("yes", "no", "go", "stop", "one") if (root / word).is_dir())
    has_clips = any(any((root / word).glob(f"*{_AFTER_SPEAKER}*")) for word in words)
    if not (lists or has_clips or (root / _NOISE).is_dir()):
        return None
    listed: dict[str, set[tuple[str, str]]] = {}
    for split, path in lists.items():
        with reading(path):
            lines = path.read_text(encoding="utf-8-sig").splitlines()
        listed[split] = {_word_and_name(line.strip()) for line in lines if line.strip()}
    split_of = {clip: split for split, clips in listed.items() for clip in clips}
    samples, strays = [], list[Path]()
    for sample in class_files(root, "train", strays):
        word, name = _word_and_name(str(sample.item))
        speaker, found, _ = name.partition(_AFTER_SPEAKER)
        if sample.label != _NOISE:
            split = split_of.get((word, name), "train")
            samples.append(sample._replace(split=split, group=speaker if found else ""))
    table = sort_files(sorted(samples, key=lambda sample: sample.split != "train"), root)
    if (root / _NOISE).is_dir():
        strays.append(root / _NOISE)
    table.left_out += [LeftOut(path, "not a word") for path in strays if path not in lists.values()]
    present = {_word_and_name(str(sample.item)) for sample in samples}
    for split, clips in listed.items():
        if absent := clips - present:
            table.notes.append(f"Lines of {_LISTS[split]} that match no file: {_named(absent)}")
    if both := listed.get("validation", set()) & listed.get("test", set()):
        table.notes.append(f"Lines in both lists, which count as test: {_named(both)}")
    return table


def _named(clips: set[tuple[str, str]]) -> str:
    return listing(sorted(map("/".join, clips)), 3)


def _word_and_name(path: str) -> tuple[str, str]:
    """Names repeat across words. The suffix is dropped, so that a converted copy still matches."""
    *_, word, name = ["", *path.replace("\\", "/").split("/")]
    return word, name.rpartition(".")[0]
