"""What each lane of waiting tasks is waiting for."""

from collections.abc import Iterator
from dataclasses import dataclass

from scheduler.core import ordering
from scheduler.core.actions import Reason, Wait, Why
from scheduler.core.models import ModelState
from scheduler.core.open_tasks import OpenTasks
from scheduler.core.ordering import Claim
from scheduler.core.policy import Policy
from scheduler.core.pressure import Stage
from scheduler.core.queue import Lane, TaskState
from scheduler.core.residency import Residency
from scheduler.core.tasks import Priority


@dataclass(frozen=True, slots=True)
class Line:
    """Lanes that take turns with each other, and what all of them wait for."""

    claims: list[Claim]
    reason: Reason
    running: TaskState | None

    def starts_with(self, model: str) -> bool:
        return min(self.claims, key=ordering.place_in_line).lane.model == model

    def why_waiting(self, claim: Claim, entry: TaskState) -> Why:
        return claim.held or Why(Reason.PAUSED if entry.started else self.reason)


class Waiting:
    """Makes each lane's claim to a turn, and says why it does not have one yet."""

    def __init__(self, policy: Policy, tasks: OpenTasks, residency: Residency) -> None:
        self._policy, self._tasks, self._residency = policy, tasks, residency
        self.lingers_until_s: float | None = None  # while the seat is kept for an idle model
        self._told: dict[Lane, tuple[str, Reason]] = {}

    def lanes_for_seat(self) -> list[Lane]:
        models, beside = self._residency.models, self._tasks.beside
        return [one for one in self._tasks.queue.lanes() if not beside.takes(models[one.model])]

    def claims(self, now_s: float) -> list[Claim]:
        """Of the lanes that wait for the seat."""
        return [self.claim(lane, now_s) for lane in self.lanes_for_seat()]

    def claim(self, lane: Lane, now_s: float) -> Claim:
        residency = self._residency
        model, gauge = residency.models[lane.model], residency.gauge
        held = residency.admission.why_must_wait(model, now_s)
        if lane.priority is Priority.BACKGROUND and gauge.stage is Stage.HOLD:
            held = held or (None if lane.head.started else gauge.why())
        return Claim(
            lane,
            model.state is ModelState.RESIDENT or residency.can_take_over(model),
            residency.switch_s(model, now_s),
            model.costs.run_s(lane.head.task),
            ordering.bound_s(self._policy, lane, model.costs.expected_load_s),
            held,
        )

    def lines(self, now_s: float) -> Iterator[Line]:
        """The seat's, and then one for each process that works beside it."""
        reason = Reason.SEAT_BUSY if self.lingers_until_s is None else Reason.LINGERING
        reason = Reason.SWITCHING if self._residency.changing else reason
        if claims := self.claims(now_s):
            yield Line(claims, reason, self._tasks.seated)
        for lanes in self._tasks.beside.lanes_by_process():
            running = self._tasks.beside.task_of(self._residency.models[lanes[0].model])
            claims = [self.claim(lane, now_s) for lane in lanes]
            yield Line(claims, Reason.MODEL_BUSY if running else Reason.SWITCHING, running)

    def news(self, now_s: float) -> Iterator[Wait]:
        """For each lane's first task, when what it waits for changes. Its own job is no news."""
        for line in self.lines(now_s) if self._tasks.queue else ():
            for claim in line.claims:
                entry, lane = claim.lane.head, claim.lane
                job, why = entry.task.job, line.why_waiting(claim, entry)
                if entry.loads_only or (line.running and line.running.task.job == job):
                    continue
                if self._told.get(lane) != (job, why.reason):
                    self._told[lane] = job, why.reason
                    yield Wait(entry.task, why)
