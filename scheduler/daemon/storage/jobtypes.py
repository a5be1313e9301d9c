"""What goes into the store of lasting jobs, what comes out, and ways to say which jobs."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from scheduler.core.tasks import Priority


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
    model: str = "auto"
    deadline_s: float | None = None


@dataclass(frozen=True, slots=True)
class WaitingJob:
    id: str
    submitted_at_s: float
    request: bytes
    is_intact: bool


@dataclass(frozen=True, slots=True)
class Backlog:
    """The waiting jobs of one model and priority."""

    model: str
    priority: Priority
    waiting: int
    oldest_at_s: float
    next_deadline_at_s: float | None


@dataclass(frozen=True, slots=True)
class Condition:
    """On the rows of `jobs`."""

    sql: str
    values: tuple[Any, ...] = ()

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"{self.sql} AND {other.sql}", self.values + other.values)


IS_WAITING = Condition("state = 'waiting'")


@dataclass(frozen=True, slots=True)
class Selection:
    """Jobs that match everything given."""

    id: str | None = None
    batch: str | None = None
    state: JobState | None = None

    def condition(self) -> Condition:
        given = {"id": self.id, "batch": self.batch, "state": self.state}
        columns = {column: value for column, value in given.items() if value is not None}
        sql = " AND ".join(f"{column} = ?" for column in columns) or "1"
        return Condition(sql, tuple(columns.values()))


@dataclass(frozen=True, slots=True)
class JobLine:
    """Waiting jobs that go in order: by their deadlines if they have them, and else as posted."""

    model: str
    priority: Priority
    has_deadlines: bool

    def condition(self) -> Condition:
        deadline = f"deadline_at_s {'NOT' if self.has_deadlines else 'IS'} NULL"
        own = Condition(f"model = ? AND rank = ? AND {deadline}", (self.model, self.priority.rank))
        return IS_WAITING & own
