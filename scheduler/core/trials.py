"""Keeps a wrong forecast from refusing the same work for ever.

A refusal measures nothing. So after one, a job like it is run anyway, as a trial.
"""

import math
from dataclasses import dataclass, field

from scheduler.core.tasks import Task

FIRST_PAUSE_S = 30
LONGEST_PAUSE_S = 3600


@dataclass
class Trials:
    """One model's. They go on until one misses its deadline, and each miss doubles the pause."""

    job: str | None = None  # the latest on trial
    _open_tasks: set[int] = field(default_factory=set)  # of that job
    _refused_job: str | None = None  # since the last miss
    _paused_until_s: float = -math.inf
    _pause_s: float = FIRST_PAUSE_S

    def refused(self, task: Task) -> None:
        self._refused_job = task.job

    def is_due(self, task: Task, now_s: float) -> bool:
        return self._refused_job not in (None, task.job) and now_s >= self._paused_until_s

    def add(self, task: Task) -> None:
        if task.job != self.job:
            self.job, self._open_tasks = task.job, set()
        self._open_tasks.add(task.id)

    def cancelled(self, task_id: int, now_s: float) -> None:
        """That is how a deadline ends a task."""
        if task_id in self._open_tasks:
            self.job, self._open_tasks, self._refused_job = None, set(), None
            self._paused_until_s = now_s + self._pause_s
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)

    def finished(self, task: Task, now_s: float) -> None:
        if task.id not in self._open_tasks:
            return
        if now_s > task.deadline_at_s:
            self.cancelled(task.id, now_s)
            return
        self._open_tasks.remove(task.id)
        if not self._open_tasks:
            self._pause_s = FIRST_PAUSE_S
