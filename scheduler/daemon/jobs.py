"""A job is one request. It has a task for each call to a model that it needs."""

import asyncio
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from pydantic import Field

from scheduler.core.tasks import Priority, Task, Usage
from scheduler.daemon.clock import now_s
from scheduler.daemon.holdings import Holding
from scheduler.engines.work import Outcome, Reading, Step, Work
from scheduler.errors import HotseatError
from scheduler.validation import Strict

LONGEST_DEADLINE_S = 365 * 24 * 3600


class JobOptions(Strict):
    priority: Priority | None = None
    deadline_s: float | None = Field(None, gt=0, le=LONGEST_DEADLINE_S)


class JobKind(Enum):
    LIVE = auto()  # a caller is waiting for it
    LASTING = auto()
    AUDIT = auto()


def new_job_id() -> str:
    return secrets.token_hex(6)


@dataclass(eq=False)
class Job:
    """One request, and the account of what it has cost."""

    id: str
    kind: JobKind
    priority: Priority
    arrived_s: float
    holding: Holding
    deadline_at_s: float = math.inf
    usage: Usage = field(default_factory=Usage)
    load_s: float = 0
    run_s: float = 0
    models_run: set[str] = field(default_factory=set)

    @property
    def queued_s(self) -> float:
        return max(0, now_s() - self.arrived_s - self.load_s - self.run_s)

    def times(self) -> dict[str, float]:
        return {"queued_s": self.queued_s, "load_s": self.load_s, "run_s": self.run_s}


@dataclass(eq=False)
class OpenTask:
    """A task that has not ended, with the text that the core never sees."""

    task: Task
    job: Job
    work: Work
    on_end: "Callable[[OpenTask, Outcome | HotseatError], None] | None"
    on_step: Callable[[Step], None] | None
    share_key: bytes
    result: asyncio.Future[Outcome] = field(default_factory=asyncio.Future)
    arrived_s: float = field(default_factory=now_s)
    started: bool = False
    running_since_s: float | None = None
    usage: Usage = field(default_factory=Usage)

    def end(self, outcome: Outcome | HotseatError) -> None:
        """`on_end` hears at once. Whoever awaits the result wakes up some time later."""
        if self.started:
            self.job.models_run.add(self.task.model)
        if isinstance(outcome, Reading) and not outcome.prompt_tokens:
            outcome = replace(outcome, prompt_tokens=self.usage.prompt_tokens)
        if self.on_end:
            self.on_end(self, outcome)
        if self.result.cancelled():
            return
        if isinstance(outcome, HotseatError):
            self.result.set_exception(outcome)
            self.result.exception()  # a job that has already failed does not look at it
        else:
            self.result.set_result(outcome)

    def stop_clock(self) -> None:
        if self.running_since_s is not None:
            self.job.run_s += now_s() - self.running_since_s
            self.running_since_s = None
