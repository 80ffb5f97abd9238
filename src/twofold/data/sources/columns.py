"""Which column of a table holds what, by its name."""

import re
from collections.abc import Sequence

from twofold.errors import InputError, listing

# For each role, names in ranks. A name of an earlier rank wins, and two of one rank are ambiguous.
_ROLES = {
    "input": (
        "path",
        "filepath filename file fname imagepath imgpath imagefile imagename audiopath audiofile",
        "image img photo picture audio sound wav clip",
    ),
    "label": ("label", "labels finelabel class classname labelname category", "target"),
    "split": ("split", "set subset partition"),
    "group": ("group groupid", "speaker speakerid patient patientid subject subjectid"),
}


def candidates(names: Sequence[str], role: str) -> list[int]:
    """The places of the names of the best rank, whatever their case, spaces and underscores."""
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    ranked = ([n for n, name in enumerate(plain) if name in r.split()] for r in _ROLES[role])
    return next(filter(None, ranked), [])


def find_column(names: Sequence[str], role: str, source: object) -> int | None:
    """The place of the column with this role, if there is one."""
    places = candidates(names, role)
    if len(places) > 1:
        raise InputError(
            f"{source}: the {role} could be any of {listing(repr(names[n]) for n in places)}; "
            f"call one column {_ROLES[role][0].split()[0]!r}"
        )
    return places[0] if places else None


def require_column(names: Sequence[str], role: str, source: object) -> int:
    if (place := find_column(names, role, source)) is None:
        raise InputError(
            f"{source} has no {role} column, such as {_ROLES[role][0]!r}; "
            f"its columns are {listing(map(repr, names), 20)}"
        )
    return place
