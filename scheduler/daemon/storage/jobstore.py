"""Lasting jobs on disk. An input is erased, not just unlinked, when its job ends."""

import json
import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import xxhash

from scheduler.aliases import Json, T
from scheduler.core.tasks import Priority
from scheduler.daemon.clock import now_s
from scheduler.daemon.jobs import new_job_id
from scheduler.daemon.storage.database import DamagedError, Database, StorageError
from scheduler.errors import Fault, HotseatError

log = logging.getLogger(__name__)

FILE_NAME = "jobs.db"
MIGRATIONS = (
    """
    CREATE TABLE jobs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL, batch TEXT NOT NULL,
        position INTEGER NOT NULL, digest TEXT NOT NULL, rank INTEGER NOT NULL, state TEXT NOT NULL,
        submitted_at_s REAL NOT NULL, ended_at_s REAL, UNIQUE (batch, position)
    );
    CREATE INDEX waiting_jobs ON jobs (rank, seq) WHERE state = 'waiting';
    CREATE INDEX jobs_by_state ON jobs (batch, state);
    -- A job's request while it waits, and then its outcome.
    CREATE TABLE texts (
        seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, padding BLOB, text BLOB NOT NULL
    )
    """,
)
# SQLite moves rows within its tree and does not wipe where they were, even with secure_delete.
# A page of padding pushes each text into overflow pages, which never move and are wiped.
PAGE_BYTES = 1024
# A write-ahead log would keep old pages, and so erased inputs, until its next checkpoint.
PRAGMAS = f"""
    PRAGMA page_size={PAGE_BYTES}; PRAGMA foreign_keys=ON;
    PRAGMA journal_mode=TRUNCATE; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON;
    PRAGMA temp_store=MEMORY; PRAGMA cache_size=-1024;
"""
TEXT = "coalesce(CAST(text AS BLOB), x'')"  # in a damaged file, it may be anything or missing
MOST_WAITING_JOBS = 1_000_000
REMEDY = "It is left in place. Stop the daemon, and restore it or move it away to start afresh."


class JobState(StrEnum):
    WAITING = "waiting"  # queued or running
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Submission:
    position: int
    priority: Priority
    request: bytes


@dataclass(frozen=True, slots=True)
class WaitingJob:
    id: str
    submitted_at_s: float
    request: bytes
    is_intact: bool


@dataclass(frozen=True, slots=True)
class Selection:
    """Jobs that match everything given."""

    id: str | None = None
    batch: str | None = None
    state: JobState | None = None

    def where(self) -> tuple[str, list[str]]:
        given = {"id": self.id, "batch": self.batch, "state": self.state}
        columns = {column: value for column, value in given.items() if value is not None}
        return " AND ".join(f"{column} = ?" for column in columns) or "1", list(columns.values())


class JobStore:
    """The lasting jobs' requests, states and results."""

    def __init__(self, state_dir: Path) -> None:
        """A file that cannot be used stops only lasting jobs. One of a newer format raises."""
        self._database = Database(state_dir / FILE_NAME, MIGRATIONS, PRAGMAS)
        self.error: str | None = None  # of the latest use
        try:
            self._database.now(lambda db: None)
        except StorageError as error:
            self._note(error)

    async def add(self, batch: str, submissions: Sequence[Submission]) -> list[str]:
        """All or none. A position that the batch already holds keeps its job."""

        def add_all(db: sqlite3.Connection) -> list[str]:
            [waiting] = db.execute("SELECT count(*) FROM jobs WHERE state = 'waiting'").fetchone()
            if waiting + len(submissions) > MOST_WAITING_JOBS:
                message = f"{waiting} lasting jobs wait, and the limit is {MOST_WAITING_JOBS}."
                raise HotseatError(Fault.QUEUE_FULL, message)
            return [_add(db, batch, submission) for submission in submissions]

        return await self._run(add_all)

    async def waiting(self, priority: Priority, most: int, most_bytes: int) -> list[WaitingJob]:
        def select(db: sqlite3.Connection) -> list[WaitingJob]:
            found, left_bytes = [], most_bytes
            for job_id, submitted_at_s, digest, text in db.execute(
                f"SELECT id, submitted_at_s, digest, {TEXT} FROM jobs LEFT JOIN texts USING (seq) "
                "WHERE state = 'waiting' AND rank = ? ORDER BY seq LIMIT ?",
                [priority.rank, most],
            ):
                is_intact = xxhash.xxh3_64_hexdigest(text) == digest
                found.append(WaitingJob(job_id, submitted_at_s, text, is_intact))
                if (left_bytes := left_bytes - len(text)) <= 0:
                    break
            return found

        return await self._run(select)

    async def end(self, selection: Selection, state: JobState, outcome: bytes = b"{}") -> list[str]:
        """Only waiting jobs change, so each ends once. Returns those that did."""
        where, values = selection.where()

        def end(db: sqlite3.Connection) -> list[str]:
            ended = db.execute(
                f"UPDATE jobs SET state = ?, ended_at_s = ? WHERE {where} AND state = 'waiting' "
                "RETURNING seq, id",
                [state, max(time.time(), now_s()), *values],
            ).fetchall()
            for row in ended:
                _put_text(db, row["seq"], outcome)
            return [row["id"] for row in ended]

        return await self._run(end)

    async def delete(self, selection: Selection) -> list[str]:
        where, values = selection.where()
        query = f"DELETE FROM jobs WHERE {where} RETURNING id"
        return await self._run(lambda db: [row["id"] for row in db.execute(query, values)])

    async def page(self, selection: Selection, after_seq: int, most: int) -> list[Json]:
        where, values = selection.where()
        query = (
            f"SELECT jobs.*, iif(state = 'waiting', '{{}}', {TEXT}) AS outcome "
            f"FROM jobs LEFT JOIN texts USING (seq) WHERE {where} AND seq > ? ORDER BY seq LIMIT ?"
        )
        return await self._run(
            lambda db: [_public(row) for row in db.execute(query, [*values, after_seq, most])]
        )

    async def counts(self, selection: Selection) -> dict[str, int]:
        where, values = selection.where()
        query = f"SELECT state, count(*) FROM jobs WHERE {where} GROUP BY state"
        found = await self._run(lambda db: dict(map(tuple, db.execute(query, values))))
        return {state.value: found.get(state, 0) for state in JobState}

    async def prune(self, keep_s: float) -> None:
        """A jump of the wall clock ages no result: see also the time that `end` stores."""
        oldest_s = min(time.time(), now_s()) - keep_s
        await self._run(lambda db: db.execute("DELETE FROM jobs WHERE ended_at_s < ?", [oldest_s]))

    def close(self) -> None:
        self._database.close()

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            result = await self._database.run(work)
        except StorageError as error:
            raise self._note(error) from None
        self.error = None
        return result

    def _note(self, error: StorageError) -> StorageError:
        message = f"{error} {REMEDY}" if isinstance(error, DamagedError) else error.message
        if message != self.error:
            log.warning("%s", message)
        self.error = message
        return StorageError(Fault.STORAGE, message)


def _add(db: sqlite3.Connection, batch: str, submission: Submission) -> str:
    digest = xxhash.xxh3_64_hexdigest(submission.request)
    place = [batch, submission.position]
    query = "SELECT id, digest FROM jobs WHERE batch = ? AND position = ?"
    if known := db.execute(query, place).fetchone():
        if known["digest"] != digest:
            message = f"Batch {batch!r} already holds another request at {submission.position}."
            raise HotseatError(Fault.CONFLICT, message)
        return str(known["id"])
    job_id = new_job_id()
    seq = db.execute(
        "INSERT INTO jobs (id, batch, position, digest, rank, state, submitted_at_s) "
        "VALUES (?, ?, ?, ?, ?, 'waiting', ?)",
        [job_id, *place, digest, submission.priority.rank, time.time()],
    ).lastrowid
    _put_text(db, seq, submission.request)
    return job_id


def _put_text(db: sqlite3.Connection, seq: int | None, text: bytes) -> None:
    db.execute("INSERT OR REPLACE INTO texts VALUES (?, zeroblob(?), ?)", [seq, PAGE_BYTES, text])


def _public(row: sqlite3.Row) -> Json:
    fields = ("id", "seq", "batch", "position", "state", "submitted_at_s", "ended_at_s")
    try:
        outcome = dict(json.loads(row["outcome"]))
    except (ValueError, TypeError):
        outcome = {"error": {"error_type": Fault.STORAGE, "message": "Its outcome is damaged."}}
    return {field: row[field] for field in fields} | outcome
