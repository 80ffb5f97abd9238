"""Which column of a table holds what, by its name."""

import re
from collections.abc import Sequence

from twofold.errors import InputError, describe_unknown, listing

# For each role, names in ranks. A name of an earlier rank wins, and two of one rank are ambiguous.
_ROLES = {
    "input": (
        "path",
        "filepath filename file fname imagepath imgpath imagefile imagename audiopath audiofile",
        "image img photo picture audio sound wav clip",
    ),
    "label": ("label", "labels finelabel class classname labelname category", "target choice"),
    "split": ("split", "set subset partition"),
    "group": ("group groupid", "speaker speakerid patient patientid subject subjectid"),
}
_PARTS = "start end begin stop onset offset tmin tmax xmin xmax bbox bboxes boxes objects box x1"
"""Words in the names of columns that say which part of a file a label is for."""


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def candidates(names: Sequence[str], role: str) -> list[int]:
    """The places of the names of the best rank, whatever their case, spaces and underscores."""
    plains = list(map(plain, names))
    ranked = ([n for n, name in enumerate(plains) if name in r.split()] for r in _ROLES[role])
    return next(filter(None, ranked), [])


def find_column(names: Sequence[str], role: str, source: object) -> int | None:
    """The place of the column with this role, if there is one."""
    places = candidates(names, role)
    if len(places) > 1:
        raise InputError(
            f"{source}: the {role} could be any of {listing(repr(names[n]) for n in places)}; "
            f"call one column {_ROLES[role][0].split()[0]!r}"
            + (", or choose with --label-column" if role == "label" else "")
        )
    return places[0] if places else None


def require_column(names: Sequence[str], role: str, source: object) -> int:
    if (place := find_column(names, role, source)) is None:
        raise InputError(
            f"{source} has no {role} column, such as {_ROLES[role][0]!r}; "
            f"its columns are {listing(map(repr, names), 20)}"
        )
    return place


def label_column(names: Sequence[str], chosen: str | None, source: object) -> int | None:
    """The place of the column that the user chose, or else of one that is named for labels."""
    if chosen is None:
        return find_column(names, "label", source)
    alike = [place for place, name in enumerate(names) if plain(name) == plain(chosen)]
    if chosen not in names and len(alike) != 1:
        raise InputError(f"{source}: {describe_unknown('--label-column', chosen, names)}")
    return names.index(chosen) if chosen in names else alike[0]


def ambiguous_labels(names: Sequence[str], source: object, others: str = "") -> InputError:
    return InputError(
        f"{source} has no column called 'label'. Choose the one with the labels by "
        f"--label-column NAME, from {listing(map(repr, names), 30)}{others}"
    )


def require_whole_files(names: Sequence[str], source: object) -> None:
    """Refuse a table whose labels are for parts of its files, which would be learned whole."""

    def is_part(name: str) -> bool:
        words = re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        joined = re.sub(r"(time|sec|seconds|frame|sample)s?$", "", plain(name))
        is_date = not {"date", "day", "year"}.isdisjoint(words)
        return not is_date and not {*words, joined}.isdisjoint(_PARTS.split())

    has_span = {"from", "to"} <= set(map(plain, names))
    parts = [
        name for name in names if is_part(name) or (has_span and plain(name) in ("from", "to"))
    ]
    if len(parts) > 1 or (parts and plain(parts[0]) in _PARTS.split()):
        raise InputError(
            f"{source} labels parts of files, by {listing(map(repr, parts))}, which is not "
            "supported. Cut each part into a file of its own; or, if the labels hold for the "
            "whole files, remove those columns"
        )
