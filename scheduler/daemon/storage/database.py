"""Versioned SQLite files, each used from one thread so that a slow disk never stalls the loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from scheduler.aliases import T
from scheduler.errors import Fault, HotseatError, cannot_start

# A failure in neither list comes from what is in the file.
PASSING_CAUSES = ("BUSY", "LOCKED", "PROTOCOL", "READONLY", "PERM")
PASSING_NAMES = tuple(f"SQLITE_{cause}" for cause in PASSING_CAUSES)
# A quota, or no room for a new journal, does not show as SQLITE_FULL.
DISK_NAMES = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


class StorageError(HotseatError):
    """The file cannot be used at the moment."""


class DiskFullError(StorageError):
    """The disk took no more, or failed in a way that may mean that."""


class DamagedError(StorageError):
    """The fault is in the file, so it will not pass."""


class Database:
    """A SQLite file that is opened again after a failure, so that mending it needs no restart."""

    def __init__(self, path: Path, migrations: tuple[str, ...], pragmas: str) -> None:
        """Migration n takes the file from version n to n + 1."""
        self._path, self._migrations, self._pragmas = path, migrations, pragmas
        self._connection: sqlite3.Connection | None = None
        self._thread = ThreadPoolExecutor(1)
        self._lockouts = 0

    def now(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """One transaction, on the calling thread."""
        try:
            with self._connection or self._connect() as connection:
                return work(connection)
        except OSError as error:  # of a file that the work keeps beside the database
            raise self._unusable(error.strerror, DiskFullError) from None
        except (sqlite3.Error, ValueError, MemoryError) as error:  # a damaged row gives any of them
            self._disconnect()
            cause = getattr(error, "sqlite_errorname", "")
            self._lockouts += cause == "SQLITE_BUSY"
            if cause.startswith(DISK_NAMES):
                raise self._unusable(error, DiskFullError) from None
            if cause.startswith(PASSING_NAMES):
                raise self._unusable(error) from None
            # The error's own text may quote a row.
            message = f"{self._path} is damaged ({cause or type(error).__name__})."
            raise DamagedError(Fault.STORAGE, message) from None

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """One transaction. It goes through even if the caller is cancelled."""
        lockouts = self._lockouts

        def in_turn() -> T:
            if self._lockouts > lockouts:  # or each in line would wait for the lock anew
                raise self._unusable("database is locked")
            return self.now(work)

        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(in_turn)))

    def set_aside(self) -> None:
        """The next use starts an empty file."""

        def move() -> None:
            self._disconnect()
            self._path.rename(self._path.with_suffix(".damaged"))
            for ending in ("-wal", "-shm"):
                Path(f"{self._path}{ending}").unlink(missing_ok=True)

        self._thread.submit(move).exception()  # if it cannot be moved, the next use fails again

    def close(self) -> None:
        self._thread.shutdown()
        self._disconnect()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=2, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        try:
            version = _version(connection, self._path, len(self._migrations))
            connection.executescript(self._pragmas)
            for number, script in enumerate(self._migrations[version:], start=version + 1):
                connection.executescript(f"BEGIN; {script}; PRAGMA user_version={number}; COMMIT;")
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _unusable(self, cause: object, kind: type[StorageError] = StorageError) -> StorageError:
        return kind(Fault.STORAGE, f"Cannot use {self._path}: {cause}.")


def read_only(path: Path, migrations: tuple[str, ...]) -> closing[sqlite3.Connection]:
    """For commands, which work whether or not the daemon runs. An older file is migrated first."""
    connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
    connection.row_factory = sqlite3.Row
    if 0 < _version(connection, path, len(migrations)) < len(migrations):
        with closing(Database(path, migrations, "")) as database:
            database.now(lambda _: None)
    return closing(connection)


def _version(connection: sqlite3.Connection, path: Path, newest: int) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise cannot_start(
            f"{path} has format {version}, and this hotseat knows up to {newest}. Upgrade hotseat.",
        )
    return version
