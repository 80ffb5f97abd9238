"""Features on disk, so that a frozen network runs once on each view. No label is part of a key."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from twofold.data.cache import cache_folder

MOST_BYTES = 1 << 30
"""Beyond this, the features that were used longest ago make room."""
_FAULTS = sqlite3.Error, OSError
"""A cache that cannot be read or written only costs time."""


def recall(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """What is stored under any of these keys."""
    found: dict[bytes, bytes] = {}
    with suppress(*_FAULTS), _database() as database:
        among = f"WHERE key IN ({', '.join('?' * len(keys))})"
        found.update(database.execute(f"SELECT key, value FROM features {among}", keys))
        database.execute(f"UPDATE uses SET time = ? {among}", [time.time(), *keys])
    return found


def keep(values: Mapping[bytes, bytes]) -> None:
    with suppress(*_FAULTS), _database() as database:
        database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", values.items())
        uses = [(key, time.time(), len(value)) for key, value in values.items()]
        database.executemany("INSERT OR REPLACE INTO uses VALUES (?, ?, ?)", uses)


def trim() -> None:
    """Bring the cache back within its bound. The file keeps the room, for later features."""
    newer = "SELECT key, SUM(size) OVER (ORDER BY time DESC, key) AS total FROM uses"
    with suppress(*_FAULTS), _database() as database:
        old = database.execute(
            f"SELECT key FROM ({newer}) WHERE total > ?", [MOST_BYTES]
        ).fetchall()
        for table in ("features", "uses"):
            database.executemany(f"DELETE FROM {table} WHERE key = ?", old)


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    """One transaction. The times of use lie apart, so that noting one rewrites no features."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder("features.sqlite"))) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, value)")
        database.execute("CREATE TABLE IF NOT EXISTS uses (key PRIMARY KEY, time, size)")
        yield database
