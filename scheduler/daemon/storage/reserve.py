"""Disk space that is set aside, because SQLite needs room for its journal even to delete."""

import os
from pathlib import Path

from scheduler.units import MIB

LEAST_BYTES = 4 * MIB
MOST_BYTES = 24 * MIB  # the journal may hold twice the largest job


class DiskReserve:
    """A file of no content, beside a database."""

    def __init__(self, database: Path) -> None:
        self._database, self._path = database, database.with_suffix(".reserve")

    def fill(self) -> None:
        wanted_bytes = min(LEAST_BYTES + self._database.stat().st_size, MOST_BYTES) // MIB * MIB
        with self._path.open("ab") as file:
            if file.tell() > wanted_bytes:
                file.truncate(wanted_bytes)
            while file.tell() < wanted_bytes:
                file.write(os.urandom(MIB))  # zeros take no space where files are compressed

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
