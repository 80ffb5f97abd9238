"""The folder for what can be made again: downloads, unpacked archives and checks of files."""

import hashlib
import os
from pathlib import Path


def cache_folder(*parts: str) -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TWOFOLD_CACHE") or shared / "twofold", *parts)


def key(*facts: object) -> int:
    """A 63-bit hash that is the same in every process."""
    return int.from_bytes(hashlib.sha256(ascii(facts).encode()).digest()[:8]) >> 1


def stamp(status: os.stat_result) -> int:
    """Changes whenever the file does, even if its time of modification is put back."""
    return key(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
