"""The kinds of data that twofold takes. All that tells them apart is in their own modules."""

from dataclasses import dataclass, field
from typing import get_args, get_type_hints

from twofold.media.image.modality import ImageInput
from twofold.media.modality import Modality
from twofold.media.sound.modality import SoundInput


@dataclass(frozen=True, kw_only=True)
class MediaTables:
    """A line here registers a modality, and gives a recipe a table of that name for its settings.
    The first is the default, and any other that is set takes its place."""

    input: ImageInput = field(default_factory=ImageInput)
    sound: SoundInput | None = None

    @property
    def modality(self) -> Modality:
        return next(filter(None, (getattr(self, table) for table in reversed(TABLES.values()))))


_TYPES = {name: (*get_args(hint), hint)[0] for name, hint in get_type_hints(MediaTables).items()}
MODALITIES: dict[str, type[Modality]] = {each.kind: each for each in _TYPES.values()}
TABLES: dict[str, str] = {each.kind: name for name, each in _TYPES.items()}
"""The name of each kind's table."""
