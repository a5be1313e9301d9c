"""Measured costs, memory samples and decisions. Bounded in size, and free of prompt text."""

import json
import logging
import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from scheduler.aliases import Json
from scheduler.core import actions
from scheduler.core.costs import Costs
from scheduler.core.pressure import Stage
from scheduler.core.tasks import Task, Usage
from scheduler.daemon.clock import now_s
from scheduler.daemon.storage import summaries, waits
from scheduler.daemon.storage.database import DamagedError, Database, StorageError, read_only
from scheduler.daemon.storage.profile import profiled_costs
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Sample

log = logging.getLogger(__name__)

FILE_NAME = "history.db"
MIGRATIONS = (
    """
    CREATE TABLE costs (model TEXT PRIMARY KEY, identity TEXT, costs TEXT);
    CREATE TABLE events (
        id INTEGER PRIMARY KEY, at_s REAL, kind TEXT, job TEXT, model TEXT, reason TEXT, facts TEXT
    );
    CREATE INDEX events_of_job ON events (job);
    CREATE TABLE samples (
        id INTEGER PRIMARY KEY, at_s REAL, stage INTEGER, kernel_level TEXT, total_bytes INTEGER,
        room_bytes INTEGER, swap_used_bytes INTEGER, swap_in_bytes_per_s REAL,
        swap_out_bytes_per_s REAL, refault_bytes_per_s REAL, stall_share REAL, footprints TEXT
    )
    """,
    summaries.MIGRATION,
)
PRAGMAS = (
    "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA cache_size=-512;"
    "PRAGMA journal_size_limit=4194304;"
)
MOST_ROWS = {"events": 500_000, "samples": 300_000}
MOST_UNWRITTEN_ROWS = 100_000
CALM_SAMPLE_EVERY_S = 10
STRAINED_SAMPLE_EVERY_S = 1
STEADY_WITHIN_SHARE = 0.1
LOOK_BACK_ROWS = 50_000  # for what had the seat when a job came
COSTS = TypeAdapter(Costs)

Row = tuple[Any, ...]


class History:
    """Collects rows in memory until `flush`. Losing some is better than failing a job."""

    def __init__(self, state_dir: Path) -> None:
        self._database = Database(state_dir / FILE_NAME, MIGRATIONS, PRAGMAS)
        self.error: str | None = None
        self._profiled = profiled_costs(state_dir)
        self._costs: dict[tuple[str, str], Costs] = {}
        try:
            self._costs = self._database.now(stored_costs)
        except StorageError as error:
            self._fail(error)
        self._rows: dict[str, deque[Row]] = {
            table: deque(maxlen=MOST_UNWRITTEN_ROWS) for table in MOST_ROWS
        }
        self._sampled_s, self._held_bytes = -math.inf, 0
        self.observers: list[Callable[[str, str, str, Mapping[str, Any]], None]] = []
        self.event("began")

    def costs(self, model: str, identity: str) -> Costs:
        return (self._profiled | self._costs).get((model, identity), Costs())

    def event(
        self, kind: str, job: str = "", model: str = "", reason: str = "", **facts: object
    ) -> None:
        self._rows["events"].append((time.time(), kind, job or None, model, reason, facts))
        for observe in self.observers:
            observe(kind, model, reason, facts)

    def arrival(self, task: Task) -> None:
        self.event(
            "arrived",
            task.job,
            task.model,
            task=task.id,
            priority=task.priority,
            prompt_tokens=task.prompt_tokens,
            deadline_s=task.deadline_at_s - now_s() if task.deadline_at_s < math.inf else None,
        )

    def action(self, action: actions.Action) -> None:
        kind, why = type(action).__name__.lower(), action.why
        if isinstance(action, actions.TaskAction):
            task = action.task
            lane = {"priority": task.priority} if isinstance(action, actions.Wait) else {}
            self.event(kind, task.job, task.model, why.reason, task=task.id, **lane, **why.numbers)
        else:
            model = "" if isinstance(action, actions.KeepSpare) else action.model
            self.event(kind, "", model, why.reason, **why.numbers)

    def finish(self, task: Task, usage: Usage) -> None:
        self.event("finished", task.job, task.model, task=task.id, **asdict(usage))

    def sample(self, sample: Sample, stage: Stage) -> None:
        """A footprint that moves is always kept, or a short stay would fall between samples."""
        held_bytes = sum(held.total_bytes for held in sample.footprints.values())
        every_s = STRAINED_SAMPLE_EVERY_S if stage else CALM_SAMPLE_EVERY_S
        is_steady = math.isclose(held_bytes, self._held_bytes, rel_tol=STEADY_WITHIN_SHARE)
        if is_steady and now_s() - self._sampled_s < every_s:
            return
        self._sampled_s, self._held_bytes = now_s(), held_bytes
        levels, per_s = sample.levels, sample.per_s
        footprints = {
            model: {"mapped_bytes": held.mapped_bytes, "anonymous_bytes": held.anonymous_bytes}
            for model, held in sample.footprints.items()
        }
        state = (stage, levels.kernel_level, levels.total_bytes, sample.room_bytes)
        rates = (per_s.swap_in_bytes, per_s.swap_out_bytes, per_s.refault_bytes, per_s.stall_s)
        self._rows["samples"].append(
            (time.time(), *state, levels.swap_used_bytes, *rates, footprints)
        )

    async def flush(self, costs: Mapping[tuple[str, str], Costs]) -> None:
        changed = {key: new for key, new in costs.items() if new != self._costs.get(key)}
        batches = {table: list(rows) for table, rows in self._rows.items() if rows}
        if not changed and not batches:
            return
        for rows in self._rows.values():
            rows.clear()
        try:
            await self._database.run(lambda connection: _write(connection, changed, batches))
        except HotseatError as error:
            self._fail(error)
        else:
            self._costs |= changed
            self.error = None

    async def trail(self, job: str) -> Json:
        """A job's events, what else took the seat while it was open, and what it waited for."""
        return await self._database.run(lambda connection: _trail(connection, job))

    def close(self) -> None:
        self._database.close()

    def _fail(self, error: HotseatError) -> None:
        if isinstance(error, DamagedError):
            log.warning("%s It is set aside, and the history starts afresh.", error)
            self._database.set_aside()
            self._costs = {}  # so that the next flush writes them all
            return
        if self.error is None:
            log.warning("cannot write history: %s", error)
        self.error = error.message.removesuffix(".")


@contextmanager
def reading(state_dir: Path) -> Iterator[sqlite3.Connection]:
    """For commands. What is read does not change within the block."""
    path = state_dir / FILE_NAME
    try:
        with read_only(path, MIGRATIONS) as connection:
            connection.execute("BEGIN")
            yield connection
    except sqlite3.Error as error:
        message = f"Cannot read {path}: {error}. Has the daemon run yet?"
        raise HotseatError(Fault.NOT_FOUND, message) from None


def stored_costs(connection: sqlite3.Connection) -> dict[tuple[str, str], Costs]:
    """By model and identity. Costs of other weights or another context do not carry over."""
    rows = connection.execute("SELECT model, identity, costs FROM costs")
    return {(model, identity): COSTS.validate_json(text) for model, identity, text in rows}


def event_of(row: sqlite3.Row) -> Json:
    columns = {name: row[name] for name in ("at_s", "kind", "job", "model", "reason")}
    return {**json.loads(row["facts"]), **columns}


def _trail(connection: sqlite3.Connection, job: str) -> Json:
    own = connection.execute("SELECT * FROM events WHERE job = ? ORDER BY id", [job]).fetchall()
    if not own:
        message = (
            f"The history has no job {job!r}: it has not begun, or is too old. For lasting jobs "
            "that wait on disk, `hotseat status` says what delays them."
        )
        raise HotseatError(Fault.NOT_FOUND, message)
    events = [event_of(row) for row in own]
    span = {"first": own[0]["id"], "last": _last_id(connection, own), "job": job}
    meanwhile = "FROM events WHERE id BETWEEN :first AND :last"
    switches = connection.execute(
        f"SELECT * {meanwhile} AND +job IS NULL AND kind NOT IN ('wait', 'began') ORDER BY id", span
    )
    others = connection.execute(
        "SELECT model, count(DISTINCT job) AS jobs, "
        "total(json_extract(facts, '$.prefill_s') + json_extract(facts, '$.decode_s')) "
        f"AS compute_s {meanwhile} AND kind = 'finished' AND job != :job GROUP BY model",
        span,
    )
    return {
        "job": job,
        "events": events,
        "switches": [event_of(row) for row in switches],
        "other_work": [dict(row) for row in others],
        "waits": _waits(connection, span, events),
    }


def _last_id(connection: sqlite3.Connection, own: list[sqlite3.Row]) -> float:
    """Of the time that a job was open. One that never ended was open until the daemon died."""
    last_id: int = own[-1]["id"]
    if [row["kind"] for row in own if row["kind"] in ("arrived", "ended")][-1:] == ["ended"]:
        return last_id
    query = "SELECT min(id) FROM events WHERE id > ? AND kind = 'began'"
    next_start_id: int | None = connection.execute(query, [last_id]).fetchone()[0]
    return next_start_id - 1 if next_start_id else math.inf


def _waits(connection: sqlite3.Connection, span: Json, own: list[Json]) -> list[Json]:
    telling = f"kind IN {waits.KINDS}"
    before = connection.execute(
        f"SELECT *, max(id) FROM events WHERE id < :first AND id > :first - {LOOK_BACK_ROWS} "
        f"AND {telling} GROUP BY kind, model, json_extract(facts, '$.priority') ORDER BY id",
        span,
    )
    meanwhile = connection.execute(
        f"SELECT * FROM events WHERE id BETWEEN :first AND :last AND ({telling} OR +job = :job) "
        "ORDER BY id",
        span,
    )
    now = {"kind": "now", "at_s": time.time(), "job": None, "model": ""}
    until = [now] if span["last"] == math.inf else []
    # A job has no event until its model is ready, but its end tells how long it took.
    since_s = min(
        event["at_s"] - sum(event.get(part, 0) for part in ("queued_s", "load_s", "run_s"))
        for event in own
        if event is own[0] or event["kind"] == "ended"
    )
    return waits.waits(
        span["job"], map(event_of, before), chain(map(event_of, meanwhile), until), since_s
    )


def _write(
    connection: sqlite3.Connection,
    costs: Mapping[tuple[str, str], Costs],
    batches: Mapping[str, list[Row]],
) -> None:
    connection.executemany(
        "INSERT OR REPLACE INTO costs VALUES (?, ?, ?)",
        [(*key, COSTS.dump_json(new).decode()) for key, new in costs.items()],
    )
    for table, rows in batches.items():
        marks = ", ?" * len(rows[0])
        connection.executemany(
            f"INSERT INTO {table} VALUES (NULL{marks})",
            [(*row[:-1], json.dumps(_rounded(row[-1]), separators=(",", ":"))) for row in rows],
        )
    summaries.prepare(connection)
    summaries.sum_up(connection, time.time(), MOST_ROWS)
    for table, most in (MOST_ROWS | summaries.MOST_ROWS).items():
        newest = f"(SELECT max(id) FROM {table})"
        connection.execute(f"DELETE FROM {table} WHERE id <= {newest} - ?", [most])


def _rounded(facts: Mapping[str, object]) -> dict[str, object]:
    return {
        name: round(value, 4) if isinstance(value, float) else value
        for name, value in facts.items()
    }
