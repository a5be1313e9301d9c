"""Versioned SQLite files, each used from one thread so that a slow disk never stalls the loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from scheduler.errors import Fault, HotseatError

T = TypeVar("T")


class Database:
    def __init__(self, path: Path, migrations: tuple[str, ...], pragmas: str) -> None:
        """Migration n takes the file from version n to n + 1."""
        self._connection = connection = sqlite3.connect(path, timeout=2, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        try:
            version = _version(connection, path, len(migrations))
            connection.executescript(pragmas)
            for number, script in enumerate(migrations[version:], start=version + 1):
                connection.executescript(f"BEGIN; {script}; PRAGMA user_version={number}; COMMIT;")
        except BaseException:
            connection.close()
            raise
        self._thread = ThreadPoolExecutor(1)

    def now(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """One transaction, on the calling thread."""
        with self._connection:
            return work(self._connection)

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """One transaction. It goes through even if the caller is cancelled."""
        done = asyncio.get_running_loop().run_in_executor(self._thread, self.now, work)
        return await asyncio.shield(done)

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()


def read_only(path: Path, newest_version: int) -> closing[sqlite3.Connection]:
    """For commands, which work whether or not the daemon runs."""
    connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
    connection.row_factory = sqlite3.Row
    _version(connection, path, newest_version)
    return closing(connection)


def _version(connection: sqlite3.Connection, path: Path, newest: int) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise HotseatError(
            Fault.CANNOT_START,
            f"{path} has format {version}, and this hotseat knows up to {newest}. Upgrade hotseat.",
        )
    return version
