"""Reads a period of the history, in slots of time."""

import math
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from scheduler.core.costs import Costs
from scheduler.daemon.storage import history, summaries
from scheduler.errors import Fault, HotseatError

MOST_SLOTS = 750


class Tally(NamedTuple):
    at_s: float
    kind: str
    model: str
    reason: str
    label: str  # a route, or a priority
    band: int  # of a wait; for a route, whether it was degraded
    number: int
    seconds: float
    most: float  # the longest wait, or the largest footprint
    prefill_s: float
    evaluated_tokens: int
    reused_tokens: int


class Change(NamedTuple):
    at_s: float
    kind: str
    model: str
    reason: str
    seconds: float


class MemorySlot(NamedTuple):
    """The worst of each reading in its slot."""

    at_s: float
    watched_s: float
    strained_s: float
    stage: int
    total_bytes: int
    room_bytes: int
    swap_used_bytes: int
    swap_in_bytes_per_s: float
    swap_out_bytes_per_s: float
    refault_bytes_per_s: float
    stall_share: float


@dataclass(frozen=True)
class Records:
    """All that the history holds about one period."""

    asked_since_s: float
    since_s: float
    until_s: float
    slot_s: int
    tallies: Mapping[str, list[Tally]]  # by kind
    changes: list[Change]
    levels: list[MemorySlot]
    costs: Mapping[str, Costs]

    def of(self, kind: str) -> list[Tally]:
        return self.tallies.get(kind, [])


def read(state_dir: Path, asked_since_s: float, until_s: float) -> Records:
    """A short period is read from events and samples, and a long one from their summaries."""
    with history.reading(state_dir) as connection:
        summaries.prepare(connection)
        costs = {model: found for (model, _), found in history.stored_costs(connection).items()}
        connection.row_factory = None
        first_s, cut_s = _reach(connection, history.MOST_ROWS)
        since_s = max(asked_since_s, first_s, cut_s)
        summed: dict[str, int] = {}
        is_long = until_s - since_s > MOST_SLOTS * summaries.SLOT_S / 2
        if is_long or cut_s > asked_since_s:
            marks = connection.execute("SELECT * FROM summed").fetchall()
            summed = {source: last_id for source, last_id, _ in marks}
            oldest_s, cut_s = _reach(connection, summaries.MOST_ROWS)
            cuts_s = (cut_s, *(at_s for _, _, at_s in marks if at_s))
            since_s = max(asked_since_s, min(first_s, oldest_s), *cuts_s)
            since_s -= since_s % summaries.SLOT_S if since_s < math.inf else 0
        if since_s == math.inf:
            message = f"The history in {state_dir} is empty. Let the daemon run first."
            raise HotseatError(Fault.NOT_FOUND, message)
        step_s = summaries.SLOT_S if summed else 1
        slot_s = step_s * max(1, math.ceil((until_s - since_s) / MOST_SLOTS / step_s))
        rows = _rows(connection, summed, since_s, slot_s)
    tallies: dict[str, list[Tally]] = {}
    for tally in map(Tally._make, rows["tallies"]):
        tallies.setdefault(tally.kind, []).append(tally)
    changes, levels = map(Change._make, rows["changes"]), map(MemorySlot._make, rows["levels"])
    return Records(
        asked_since_s, since_s, until_s, slot_s, tallies, list(changes), list(levels), costs
    )


def _reach(connection: sqlite3.Connection, tables: Mapping[str, int]) -> tuple[float, float]:
    """The time of the oldest row, and the time before which some table has dropped its rows."""
    oldest = [
        row
        for table in tables
        for row in connection.execute(f"SELECT id, at_s FROM {table} ORDER BY id LIMIT 1")
    ]
    return (
        min((at_s for _, at_s in oldest), default=math.inf),
        max((at_s for number, at_s in oldest if number > 1), default=-math.inf),
    )


def _rows(
    connection: sqlite3.Connection, summed: Mapping[str, int], since_s: float, slot_s: int
) -> dict[str, list[Any]]:
    """What the daemon has summed, then the rest, summed in the same way."""
    rows: dict[str, list[Any]] = {table: [] for table in summaries.MOST_ROWS}
    for table in rows if summed else ():
        stored = connection.execute(f"SELECT * FROM {table} WHERE at_s >= ?", [since_s])
        rows[table] += (row[1:] for row in stored)
    for source, table, query in summaries.QUERIES:
        span = {"after": summed.get(source, 0), "last": math.inf, "since_s": since_s}
        rows[table] += connection.execute(query, span | {"slot_s": slot_s})
    return rows
