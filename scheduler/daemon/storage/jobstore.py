"""Lasting jobs on disk. An input is erased, not just unlinked, once it is no longer needed."""

import json
import logging
import sqlite3
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import xxhash
from pydantic import TypeAdapter

from scheduler.aliases import Json, T
from scheduler.core.tasks import Priority
from scheduler.daemon.clock import now_s
from scheduler.daemon.jobs import new_job_id
from scheduler.daemon.storage.database import DamagedError, Database, DiskFullError, StorageError
from scheduler.daemon.storage.jobtables import (
    FILE_NAME,
    MAKE_SHRINKING,
    MIGRATIONS,
    PAGE_BYTES,
    PRAGMAS,
)
from scheduler.daemon.storage.jobtypes import (
    IS_WAITING,
    Backlog,
    Condition,
    JobLine,
    JobState,
    Selection,
    Submission,
    WaitingJob,
)
from scheduler.daemon.storage.reserve import DiskReserve
from scheduler.errors import Fault, HotseatError
from scheduler.units import MIB

log = logging.getLogger(__name__)

MOST_WAITING_JOBS = 1_000_000
# A change of many jobs is made in steps, so that its journal fits in the reserve.
STEP_BYTES = 2 * MIB
JOURNAL_BYTES_PER_JOB = 8 * PAGE_BYTES  # beside its text
REMEDY = "It is left in place. Stop the daemon, and restore it or move it away to start afresh."
PRIORITIES = {priority.rank: priority for priority in Priority}
BACKLOGS = TypeAdapter(list[Backlog])
IS_FAILED = Condition("state = 'failed'")
HAS_KEPT_INPUT = "EXISTS (SELECT 1 FROM errors WHERE errors.seq = jobs.seq)"

Change = Callable[[sqlite3.Connection, Condition], list[str]]  # returns the jobs that it changed


class JobStore:
    """The lasting jobs' requests, states and results."""

    def __init__(self, state_dir: Path) -> None:
        """A file that cannot be used stops only lasting jobs. One of a newer format raises."""
        self._database = Database(state_dir / FILE_NAME, MIGRATIONS, PRAGMAS)
        self._reserve = DiskReserve(state_dir / FILE_NAME)
        self.error: str | None = None  # of the latest use
        self.backlogs: list[Backlog] = []  # as of the latest use, so that status never waits
        self.on_withdrawn: Callable[[list[str]], None] = lambda job_ids: None  # ended unanswered
        try:
            self.backlogs = self._database.now(_backlogs)
        except StorageError as error:
            self._note(error)

    async def refresh(self) -> None:
        await self._run(lambda db: None)

    async def add(self, batch: str, submissions: Sequence[Submission]) -> list[str]:
        """All or none. A position that the batch already holds keeps its job."""

        def add_all(db: sqlite3.Connection) -> list[str]:
            _check_room(db, len(submissions))
            job_ids = [_add(db, batch, submission) for submission in submissions]
            self._reserve.fill()
            return job_ids

        return await self._run(add_all)

    async def waiting(self, line: JobLine, most: int, most_bytes: int) -> list[WaitingJob]:
        where = line.condition()

        def select(db: sqlite3.Connection) -> list[WaitingJob]:
            found, left_bytes = [], most_bytes
            for job_id, submitted_at_s, digest, text in db.execute(
                f"SELECT id, submitted_at_s, digest, {_bytes('text')} FROM jobs "
                f"LEFT JOIN texts USING (seq) WHERE {where.sql} "
                "ORDER BY deadline_at_s, seq LIMIT ?",
                [*where.values, most],
            ):
                is_intact = xxhash.xxh3_64_hexdigest(text) == digest
                found.append(WaitingJob(job_id, submitted_at_s, text, is_intact))
                if (left_bytes := left_bytes - len(text)) <= 0:
                    break
            return found

        return await self._run(select)

    async def end(self, job_id: str, state: JobState, outcome: bytes = b"{}") -> bool:
        """False if it had ended already."""
        where = Selection(job_id).condition() & IS_WAITING
        return bool(await self._run(lambda db: _end(state, outcome, db, where)))

    async def fail(
        self, line: JobLine, outcome: bytes, spared: Collection[str], due_at_s: float | None = None
    ) -> None:
        """All of the line's jobs, or those whose deadline is at that time or before it."""
        others = Condition("id NOT IN (SELECT value FROM json_each(?))", (json.dumps([*spared]),))
        where = line.condition() & others
        if due_at_s is not None:
            where &= Condition("deadline_at_s <= ?", (due_at_s,))
        await self._in_steps(where, partial(_end, JobState.FAILED, outcome), frees_space=False)

    async def cancel(self, selection: Selection) -> int:
        where = selection.condition() & IS_WAITING
        return await self._in_steps(where, partial(_end, JobState.CANCELLED, b"{}"))

    async def retry(self, selection: Selection) -> tuple[int, int]:
        """Has failed jobs wait again. Returns their number, and that of those with no input."""
        failed = selection.condition() & IS_FAILED
        query = f"SELECT count(*), total({HAS_KEPT_INPUT}) FROM jobs WHERE {failed.sql}"

        def retry_all(db: sqlite3.Connection) -> tuple[int, int]:
            found, kept = map(int, db.execute(query, failed.values).fetchone())
            _check_room(db, kept)
            db.execute(
                "UPDATE jobs SET state = 'waiting', ended_at_s = NULL, submitted_at_s = ?, "
                "deadline_at_s = ? + deadline_at_s - submitted_at_s "
                f"WHERE {failed.sql} AND {HAS_KEPT_INPUT}",
                [time.time(), time.time(), *failed.values],
            )
            db.execute(
                "DELETE FROM errors "
                "WHERE (SELECT state FROM jobs WHERE jobs.seq = errors.seq) = 'waiting'"
            )
            return kept, found - kept

        return await self._run(retry_all)

    async def delete(self, selection: Selection) -> int:
        deleted = await self._in_steps(selection.condition(), _delete)
        await self._shrink()
        return deleted

    async def prune(self, keep_s: float) -> None:
        """A jump of the wall clock ages no result: see also the time that `_end` stores."""
        oldest_s = min(time.time(), now_s()) - keep_s
        await self._in_steps(Condition("ended_at_s < ?", (oldest_s,)), _delete)
        await self._shrink()

    async def page(self, selection: Selection, after_seq: int, most: int) -> list[Json]:
        where, outcome = selection.condition(), _bytes("coalesce(errors.text, texts.text)")
        query = (
            f"SELECT jobs.*, iif(state = 'waiting', '{{}}', {outcome}) AS outcome "
            "FROM jobs LEFT JOIN texts USING (seq) LEFT JOIN errors USING (seq) "
            f"WHERE {where.sql} AND seq > ? ORDER BY seq LIMIT ?"
        )
        return await self._run(
            lambda db: list(map(_public, db.execute(query, [*where.values, after_seq, most])))
        )

    async def counts(self, selection: Selection) -> dict[str, int]:
        where = selection.condition()
        query = f"SELECT state, count(*) FROM jobs WHERE {where.sql} GROUP BY state"
        found = await self._run(lambda db: dict(map(tuple, db.execute(query, where.values))))
        return {state.value: found.get(state, 0) for state in JobState}

    def close(self) -> None:
        self._database.close()

    async def _in_steps(self, where: Condition, change: Change, frees_space: bool = True) -> int:
        """The newest go first, or each step would let the next jobs start."""
        changed, run = 0, self._run_with_reserve if frees_space else self._run
        for step in reversed(await self._run(partial(_steps, where))):
            job_ids = await run(partial(_change_step, change, where & step))
            self.on_withdrawn(job_ids)
            changed += len(job_ids)
        return changed

    async def _shrink(self) -> None:
        """Once a file has been rebuilt, each change cuts off the pages that it frees."""

        def shrink(db: sqlite3.Connection) -> None:
            if not db.execute("PRAGMA auto_vacuum").fetchone()[0]:
                db.executescript(MAKE_SHRINKING)

        with suppress(DiskFullError):  # the next delete tries again
            await self._run_with_reserve(shrink)
        with suppress(DiskFullError):
            await self._database.run(self._keep_reserve)

    async def _run_with_reserve(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def release_first(db: sqlite3.Connection) -> T:
            self._reserve.release()
            return work(db)

        with suppress(DiskFullError):
            return await self._run(work)
        try:
            return await self._run(release_first)
        finally:
            with suppress(StorageError):
                await self._database.run(self._keep_reserve)

    def _keep_reserve(self, db: sqlite3.Connection) -> None:
        if db.execute("SELECT 1 FROM jobs LIMIT 1").fetchone():
            self._reserve.fill()
        else:
            self._reserve.release()

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            result, self.backlogs = await self._database.run(lambda db: (work(db), _backlogs(db)))
        except StorageError as error:
            raise self._note(error) from None
        self.error = None
        return result

    def _note(self, error: StorageError) -> StorageError:
        message = f"{error} {REMEDY}" if isinstance(error, DamagedError) else error.message
        if message != self.error:
            log.warning("%s", message)
        self.error = message
        return type(error)(Fault.STORAGE, message)


def _bytes(column: str) -> str:
    """In a damaged file, a text may be anything or missing."""
    return f"coalesce(CAST({column} AS BLOB), x'')"


def _backlogs(db: sqlite3.Connection) -> list[Backlog]:
    own = "FROM jobs WHERE state = 'waiting' AND model = backlogs.model AND rank = backlogs.rank"
    rows = db.execute(
        f"SELECT *, (SELECT min(submitted_at_s) {own}) AS oldest_at_s, "
        f"(SELECT min(deadline_at_s) {own}) AS next_deadline_at_s FROM backlogs WHERE waiting > 0"
    )
    return BACKLOGS.validate_python(
        {**row, "priority": PRIORITIES.get(row["rank"])} for row in rows.fetchall()
    )


def _check_room(db: sqlite3.Connection, more_jobs: int) -> None:
    waiting = sum(backlog.waiting for backlog in _backlogs(db))
    if waiting + more_jobs > MOST_WAITING_JOBS:
        message = f"{waiting} lasting jobs wait, and the limit is {MOST_WAITING_JOBS}."
        raise HotseatError(Fault.QUEUE_FULL, message)


def _add(db: sqlite3.Connection, batch: str, submission: Submission) -> str:
    digest = xxhash.xxh3_64_hexdigest(submission.request)
    place = [batch, submission.position]
    query = "SELECT id, digest FROM jobs WHERE batch = ? AND position = ?"
    if known := db.execute(query, place).fetchone():
        if known["digest"] != digest:
            message = f"Batch {batch!r} already holds another request at {submission.position}."
            raise HotseatError(Fault.CONFLICT, message)
        return str(known["id"])
    job_id, at_s = new_job_id(), time.time()
    deadline_at_s = submission.deadline_s and at_s + submission.deadline_s
    seq = db.execute(
        "INSERT INTO jobs (id, batch, position, digest, model, rank, state, submitted_at_s, "
        "deadline_at_s) VALUES (?, ?, ?, ?, ?, ?, 'waiting', ?, ?)",
        [job_id, *place, digest, submission.model, submission.priority.rank, at_s, deadline_at_s],
    ).lastrowid
    _put(db, "texts", seq, submission.request)
    return job_id


def _steps(where: Condition, db: sqlite3.Connection) -> list[Condition]:
    """Ranges of `seq` that together hold every such job."""
    ranges: list[list[int]] = []
    left_bytes = 0
    for seq, text_bytes in db.execute(
        "SELECT seq, coalesce(length(text), 0) FROM jobs LEFT JOIN texts USING (seq) "
        f"WHERE {where.sql} ORDER BY seq",
        where.values,
    ):
        if left_bytes <= 0:
            ranges.append([seq, seq])
            left_bytes = STEP_BYTES
        ranges[-1][1] = seq
        left_bytes -= text_bytes + JOURNAL_BYTES_PER_JOB
    return [Condition("seq BETWEEN ? AND ?", tuple(one)) for one in ranges]


def _change_step(change: Change, where: Condition, db: sqlite3.Connection) -> list[str]:
    """With an index, each step would look at all the jobs of its batch."""
    found = f"seq IN (SELECT seq FROM jobs NOT INDEXED WHERE {where.sql})"
    return change(db, Condition(found, where.values))


def _end(state: JobState, outcome: bytes, db: sqlite3.Connection, where: Condition) -> list[str]:
    ended = db.execute(
        f"UPDATE jobs SET state = ?, ended_at_s = ? WHERE {where.sql} RETURNING seq, id",
        [state, max(time.time(), now_s()), *where.values],
    ).fetchall()
    for row in ended:
        _put(db, "errors" if state is JobState.FAILED else "texts", row["seq"], outcome)
    return [row["id"] for row in ended]


def _delete(db: sqlite3.Connection, where: Condition) -> list[str]:
    query = f"DELETE FROM jobs WHERE {where.sql} RETURNING id"
    return [row["id"] for row in db.execute(query, where.values)]


def _put(db: sqlite3.Connection, table: str, seq: int | None, text: bytes) -> None:
    query = f"INSERT OR REPLACE INTO {table} VALUES (?, zeroblob(?), ?)"
    db.execute(query, [seq, PAGE_BYTES, text])


def _public(row: sqlite3.Row) -> Json:
    fields = ("id", "seq", "batch", "position", "state", "submitted_at_s", "ended_at_s")
    try:
        outcome = dict(json.loads(row["outcome"]))
    except (ValueError, TypeError):
        outcome = {"error": {"error_type": Fault.STORAGE, "message": "Its outcome is damaged."}}
    return {field: row[field] for field in fields} | outcome
