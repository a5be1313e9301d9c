"""The tasks that have not ended: those that wait, and those that compute."""

from collections.abc import Iterator

from scheduler.core.actions import Action, Fail, Reason, Stop, Why
from scheduler.core.beside import Beside
from scheduler.core.queue import Queue, TaskState
from scheduler.core.residency import Residency
from scheduler.errors import HotseatError


class OpenTasks:
    """Knows where each task is, and takes it out when it ends."""

    def __init__(self, residency: Residency) -> None:
        self.queue = Queue()
        self.seated: TaskState | None = None
        self.beside = Beside(self.queue, residency)

    @property
    def computing(self) -> list[TaskState]:
        return [*filter(None, [self.seated]), *self.beside.running.values()]

    def running(self, task_id: int) -> TaskState | None:
        has_seat = self.seated and self.seated.task.id == task_id
        return self.seated if has_seat else self.beside.running.get(task_id)

    def vacate(self, running: TaskState, now_s: float) -> None:
        self._forget(running)
        self.queue.lane(running.task).served_s = now_s

    def cancel(self, task_id: int) -> Iterator[Action]:
        if running := self.running(task_id):
            running.interrupted = running.cancelled = True
            yield Stop(running.task, Why(Reason.CANCELLED))
        elif (entry := self.queue.remove(task_id)) and entry.started:
            yield Stop(entry.task, Why(Reason.CANCELLED))

    def fail(
        self, entries: list[TaskState], why: Why, error: HotseatError | None = None
    ) -> Iterator[Action]:
        for entry in entries:
            self.queue.remove(entry.task.id)
            if not entry.loads_only:
                yield Fail(entry.task, why, error)

    def fail_waiting(
        self, model: str, why: Why, error: HotseatError | None = None
    ) -> Iterator[Action]:
        """One try to get the model answers all who wait for it. Each would only meet the same."""
        yield from self.fail([one for one in self.queue if one.task.model == model], why, error)

    def fail_started(
        self, model: str, why: Why, error: HotseatError | None = None
    ) -> Iterator[Action]:
        """What has been computed lives in the worker, and goes with it."""
        for running in self.computing:
            if running.task.model != model:
                continue
            self._forget(running)
            if not running.cancelled:
                yield Fail(running.task, why, error)
        yield from self.fail(self.queue.paused(model), why, error)

    def _forget(self, running: TaskState) -> None:
        if self.beside.running.pop(running.task.id, None) is None:
            self.seated = None
