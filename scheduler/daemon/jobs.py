"""A job is one request, and the account of what it cost."""

import asyncio
import math
import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from scheduler.core.tasks import Priority, Task, Usage
from scheduler.daemon.clock import now_s
from scheduler.engines.work import Outcome, Step, Work
from scheduler.errors import HotseatError


def new_job_id() -> str:
    return secrets.token_hex(6)


@dataclass(eq=False)
class Job:
    id: str
    priority: Priority
    arrived_s: float
    is_audit: bool = False
    deadline_at_s: float = math.inf
    lasting: bool = False
    usage: Usage = field(default_factory=Usage)
    load_s: float = 0
    run_s: float = 0
    tickets: dict[int, "Ticket"] = field(default_factory=dict)  # the open ones
    unstarted: Counter[str] = field(default_factory=Counter)  # tickets, by model

    @property
    def queued_s(self) -> float:
        return max(0, now_s() - self.arrived_s - self.load_s - self.run_s)


@dataclass(eq=False)
class Ticket:
    """A task, with the text that the core never sees and the caller that waits for it."""

    task: Task
    job: Job
    work: Work
    result: asyncio.Future[Outcome]
    arrived_s: float
    share_key: bytes | None = None
    on_step: Callable[[Step], None] | None = None
    first_of_batch: bool = False
    started: bool = False
    running_since_s: float | None = None
    usage: Usage = field(default_factory=Usage)

    def settle(self, outcome: Outcome | HotseatError) -> None:
        """The first outcome stands."""
        if self.result.done():
            return
        if isinstance(outcome, HotseatError):
            self.result.set_exception(outcome)
            self.result.exception()  # a job that has already failed does not look at it
        else:
            self.result.set_result(outcome)
