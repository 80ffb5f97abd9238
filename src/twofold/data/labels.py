"""Labels that are not what they seem: slips of spelling, measurements, and several tags in one."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from twofold.errors import InputError, listing

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?\s*%?", re.IGNORECASE)
_LIST = re.compile(r"[\[({]\s*['\"\w].*[\])}]")
ONE_LABEL = "twofold takes one class a sample"


def require_one_spelling(names: Iterable[str], what: str, source: object) -> None:
    """`Cat` beside `cat` is a slip or two classes, and only the user knows which. `A` beside `a`
    is taken for two letters."""
    spellings = defaultdict(list)
    for name in sorted(set(names)):
        spellings[name.strip().casefold()].append(name)
    for plain, same in spellings.items():
        if len(same) > 1 and len(plain) > 2:
            raise InputError(
                f"{source}: the {what} {listing(map(repr, same))} differ only in letter case or "
                "spaces; spell them alike, or tell them apart by more"
            )


def require_no_measurements(labels: Sequence[str]) -> None:
    """Numbers are classes where they recur, as grades do, or count up, as class indices do."""
    counts = Counter(labels)
    if len(counts) < 8 or not all(map(_NUMBER.fullmatch, counts)):
        return
    each = len(labels) / len(counts)
    if all(label.isdecimal() for label in counts):
        counts_up = max(map(int, counts)) <= len(counts)
        are_classes = counts_up or each >= 3 or min(counts.values()) > 1
    else:
        are_classes = each >= 3 and (len(counts) <= 30 or min(counts.values()) > 2)
    if not are_classes:
        raise InputError(
            f"the labels are measurements, not classes: {len(labels):,} samples have "
            f"{len(counts):,} different numbers, such as {listing(list(counts)[:3])}. twofold does "
            "no regression; sort the values into named ranges, or choose another --label-column"
        )


def require_no_tags(labels: Collection[str], source: object) -> None:
    """Refuse cells that list several tags. A name such as `sea lion` is one class."""
    distinct = sorted(set(labels))
    found = next((label for label in distinct if _LIST.fullmatch(label) and "," in label), None)
    for separator in ("[;|]", "[,+]", " "):
        found = found or _combination(distinct, separator)
    if found:
        raise InputError(
            f"{source}: {found!r} looks like several tags, and {ONE_LABEL}. If each such "
            "combination is a class, join its words with underscores"
        )


def _combination(labels: list[str], separator: str) -> str | None:
    """A label of several parts, if the labels are made of the same parts in several ways."""
    parts = {label: {p.strip() for p in re.split(separator, label)} - {""} for label in labels}
    uses = Counter(part for each in parts.values() for part in each)

    def is_mixed(label: str) -> bool:
        return all(uses[part] > 1 for part in parts[label])

    several = [label for label, each in parts.items() if len(each) > 1]
    if separator == "[;|]":
        found, least = [n for n in several if any(uses[part] > 1 for part in parts[n])], 0.0
    elif separator == " ":  # `red apple`, `red pepper`, `green apple`, `green pepper` are classes
        lengths_vary = len(set(map(len, parts.values()))) > 1
        found, least = [n for n in several if lengths_vary and is_mixed(n)], 0.7
    else:
        found, least = [n for n in several if is_mixed(n) or parts[n] & parts.keys()], 0.5
    return found[0] if len(found) > least * len(several) else None
