"""Labels that are not what they seem: slips of spelling, measurements, and several tags in one."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from twofold.errors import InputError, listing

_NUMBER = re.compile(r"[-+$€£]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?\s*[^\d_\s]{0,3}", re.IGNORECASE)
"""With its unit, if any."""
_LIST = re.compile(r"[\[({]\s*['\"].*,.*[\])}]")
ONE_LABEL = "twofold takes one class a sample"


def require_one_spelling(names: Iterable[str], what: str, source: object) -> None:
    """`Cat` beside `cat` is a slip or two classes, and only the user knows which. `A` beside `a`
    is taken for two letters."""
    spellings = defaultdict(list)
    for name in sorted(set(names)):
        spellings[name.strip().casefold().removesuffix(".0")].append(name)
    for plain, same in spellings.items():
        if len(same) > 1 and (len(plain) > 2 or plain.isdecimal()):
            raise InputError(
                f"{source}: the {what} {listing(map(repr, same))} differ only in letter case or "
                "form; spell them alike, or tell them apart by more"
            )


def require_no_measurements(labels: Sequence[str]) -> None:
    """Numbers are classes where they recur, as grades do, or count up, as class indices do."""
    counts = Counter(labels)
    if len(counts) < 8 or not all(map(_NUMBER.fullmatch, counts)):
        return
    each = len(labels) / len(counts)
    if all(label.isdecimal() for label in counts):
        counts_up = max(map(int, counts)) <= len(counts)
        are_classes = (
            counts_up or each >= (3 if len(counts) < 30 else 10) or min(counts.values()) > 1
        )
    else:
        are_classes = each >= 3 and (len(counts) <= 30 or min(counts.values()) > 2)
    if not are_classes:
        raise InputError(
            f"the labels are measurements, not classes: {len(labels):,} samples have "
            f"{len(counts):,} different numbers, such as {listing(list(counts)[:3])}. twofold does "
            "no regression; sort the values into named ranges, or choose another --label-column"
        )


def require_no_tags(labels: Collection[str], source: object, column: str) -> None:
    """Refuse cells that list several tags. A name such as `sea lion` is one class."""
    distinct = sorted(set(labels))
    found = next(filter(_LIST.fullmatch, distinct), None)
    for separator, share in ("[;|]", 0.0), (r"[,+\[\]]", 0.5), (" ", 0.7):
        found = found or _combination(distinct, separator, share)
    if found:
        raise InputError(
            f"{source}: {found!r} looks like several tags, and {ONE_LABEL}. If each cell is one "
            f"class, say so with --label-column {shlex.quote(column)}"
        )


def _combination(labels: list[str], separator: str, share: float) -> str | None:
    """A label that is another with more parts, if over `share` of the labels with several parts
    combine parts that other labels have too."""
    words = {n: [p.strip() for p in re.split(separator, n) if p.strip()] for n in labels}
    # No list of tags repeats one, as the grade 3+3 does.
    parts = {n: frozenset(each) for n, each in words.items() if len(set(each)) == len(each)}
    uses, wholes = Counter(part for each in parts.values() for part in each), set(parts.values())
    several = [label for label, each in parts.items() if len(each) > 1]
    longer = [n for n in several if any(parts[n] - {part} in wholes for part in parts[n])]
    mixed = {n for n in several if all(uses[part] > 1 for part in parts[n])}
    found = mixed if separator == " " else mixed.union(longer)
    return longer[0] if longer and len(found) > share * len(several) else None


def require_one_label_a_file(labelled: Iterable[tuple[object, str]], source: object) -> None:
    """A few files under two labels are slips, which are reported. Many are a row for each tag."""
    counts = Counter(file for file, _ in set(labelled))
    several = sorted(str(file) for file, count in counts.items() if count > 1)
    if len(several) > max(len(counts) / 10, 2):
        raise InputError(
            f"{source} gives {len(several):,} files several labels each, such as {several[0]}, "
            f"and {ONE_LABEL}"
        )
