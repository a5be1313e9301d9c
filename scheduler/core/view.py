"""What may be asked of the seat by code that does not hold it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from scheduler.core import forecast
from scheduler.core.actions import Reason, Why
from scheduler.core.costs import Costs, seconds_left
from scheduler.core.models import ModelState
from scheduler.core.pressure import Stage
from scheduler.core.queue import TaskState
from scheduler.core.seat import Seat
from scheduler.core.tasks import Priority, Task
from scheduler.core.waiting import Line
from scheduler.memory.sample import Sample

RunningTask = TaskState  # a copy, for those who may not import the queue


@dataclass(frozen=True, slots=True)
class ModelView:
    state: ModelState
    costs: Costs
    needed_bytes: int
    held_bytes: int
    idle_until_s: float


@dataclass(frozen=True, slots=True)
class MemoryView:
    """The pressure, and the latest sample."""

    stage: Stage
    sample: Sample | None
    reserve_bytes: int

    @property
    def is_calm(self) -> bool:
        return self.sample is not None and self.stage is Stage.CALM


@dataclass(slots=True)
class QueuedJob:
    first_task: Task
    waited_s: float
    expected_start_s: float
    waiting_for: Why
    tasks: int = 1


class SeatView:
    """Read-only queries. What they return is frozen or a copy, so no caller can change the seat."""

    def __init__(self, seat: Seat, clock: Callable[[], float]) -> None:
        self.policy = seat.policy
        self._seat, self._residency, self._now_s = seat, seat.residency, clock

    def state(self, name: str) -> ModelState | None:
        """None for a model that has not been prepared."""
        return model.state if (model := self._seat.models.get(name)) else None

    def model(self, name: str) -> ModelView:
        model = self._seat.models[name]
        needed_bytes = model.needed_bytes
        held_bytes, idle_until_s = model.held_bytes, model.idle_until_s
        return ModelView(model.state, model.costs, needed_bytes, held_bytes, idle_until_s)

    def residents(self) -> list[str]:
        return [model.name for model in self._residency.residents]

    def is_switching(self) -> bool:
        return self._residency.changing is not None

    def memory(self) -> MemoryView:
        gauge = self._residency.gauge
        return MemoryView(gauge.stage, gauge.sample, gauge.reserve_bytes)

    def running(self) -> TaskState | None:
        return self._seat.tasks.seated and replace(self._seat.tasks.seated)

    def running_beside(self) -> list[TaskState]:
        return list(map(replace, self._seat.tasks.beside.running.values()))

    def computing_jobs(self) -> set[str]:
        return {entry.task.job for entry in self._seat.tasks.computing}

    def is_computing(self, name: str) -> bool:
        return any(entry.task.model == name for entry in self._seat.tasks.computing)

    def waiting_tasks(self, priority: Priority) -> int:
        lanes = self._seat.tasks.queue.lanes()
        return sum(len(lane.entries) for lane in lanes if lane.priority is priority)

    def queue(self) -> list[QueuedJob]:
        """The waiting jobs in their likely order, each at the place of its first task."""
        now_s = self._now_s()
        jobs: dict[str, QueuedJob] = {}
        for line in self._seat.waiting.lines(now_s):
            starts = forecast.expected_starts(line.claims, self._busy_s(line), self._residency)
            for claim, entry, start_s in starts:
                if job := jobs.get(entry.task.job):
                    job.tasks += 1
                elif not entry.loads_only:
                    start_s = max(start_s, claim.latest_start_s - now_s) if claim.held else start_s
                    why, waited_s = line.why_waiting(claim, entry), now_s - entry.arrived_s
                    jobs[entry.task.job] = QueuedJob(entry.task, waited_s, start_s, why)
        return list(jobs.values())

    def _busy_s(self, line: Line) -> float:
        """Until what the line waits for is over. A load is part of its claims."""
        now_s, changing = self._now_s(), self._residency.changing
        if running := line.running:
            run_s = self._seat.models[running.task.model].costs.run_s(running.task)
            return seconds_left(run_s, now_s - running.running_since_s)
        if line.reason is Reason.SWITCHING and changing and changing.state is ModelState.UNLOADING:
            unload_s = changing.costs.expected_unload_s
            return seconds_left(unload_s, now_s - changing.active_at_s)
        if line.reason is Reason.SWITCHING and changing and not line.starts_with(changing.name):
            return self._residency.switch_s(changing, now_s)
        until_s = self._seat.waiting.lingers_until_s if line.reason is Reason.LINGERING else None
        return max(0, (until_s or now_s) - now_s)

    def why_refused(self, task: Task) -> Why | None:
        return self._seat.why_refused(task, self._now_s())

    def why_too_large(self, needed_bytes: int) -> Why | None:
        return self._residency.admission.why_over_machine(needed_bytes)

    def why_held_up(self, model: str) -> Why | None:
        """Why memory allows no optional work on this model now."""
        if self._residency.gauge.stage is Stage.HOLD:
            return self._residency.gauge.why()
        return self._residency.admission.why_must_wait(self._seat.models[model], self._now_s())

    def why_cannot_join(self, joining: str, resident: str) -> Why | None:
        model, other = self._seat.models[joining], self._seat.models[resident]
        return self._residency.admission.why_cannot_join(model, [other])

    def generator_and_judge_fit(self) -> bool | None:
        return self._residency.generator_and_judge_fit()

    def would_displace(self, model: str) -> bool:
        """Whether this model would evict another, or keep the generator from coming back."""
        eviction = self._residency.eviction(self._seat.models[model])
        return self._seat.generator_displaced or eviction is not None
