"""Work that needs no seat: that of a remote model, or of a light embedder."""

from collections.abc import Iterator

from scheduler.core.models import Model, ModelKind, ModelState
from scheduler.core.queue import Lane, Queue, TaskState
from scheduler.core.residency import Residency


class Beside:
    """Knows the tasks that compute beside the seat, and which waiting ones may join them."""

    def __init__(self, queue: Queue, residency: Residency) -> None:
        self.running: dict[int, TaskState] = {}
        self._queue, self._residency = queue, residency
        self._models, self._admission = residency.models, residency.admission

    def takes(self, model: Model) -> bool:
        """A light embedder that competes with another model for memory takes turns with it."""
        if model.facts.kind is ModelKind.REMOTE:
            return True
        if self._admission.takes_seat(model):
            return False
        present = self._residency.holding_memory
        if self._must_displace(model, present):
            return False
        lights = [model] + [
            one for one in present if not (one is model or self._admission.takes_seat(one))
        ]
        awaited = (self._models[lane.model] for lane in self._queue.lanes())
        return not any(self._must_displace(rival, lights) for rival in awaited)

    def lanes_by_process(self) -> Iterator[list[Lane]]:
        """The lanes of each group take turns with each other, and with nothing else."""
        groups: dict[str, list[Lane]] = {}
        for lane in self._queue.lanes():
            if self.takes(model := self._models[lane.model]):
                groups.setdefault(model.process, []).append(lane)
        return iter(groups.values())

    def is_occupied(self, model: Model, seated: TaskState | None) -> bool:
        """A remote model takes any number of calls at once, and a local one takes one."""
        holder = self._residency.holder(model.name)
        if holder.state in (ModelState.LOADING, ModelState.UNLOADING) or holder.stay.must_leave:
            return True
        has_seat = seated is not None and seated.task.model == holder.name
        return model.facts.kind is not ModelKind.REMOTE and bool(has_seat or self.task_of(model))

    def holds_up(self, model: Model) -> bool:
        """Whether this model's turn at the seat must wait for a call or a load to end here."""
        if self.task_of(model):
            return True
        if model.state is ModelState.RESIDENT:
            return False
        eviction = self._residency.eviction(model)
        is_in_use = eviction and self.task_of(self._models[eviction.model])
        return bool(is_in_use or self._residency.loading)

    def task_of(self, model: Model) -> TaskState | None:
        """One that this model's process is computing."""
        entries = self.running.values()
        own = (one for one in entries if self._models[one.task.model].process == model.process)
        return next(own, None)

    def _must_displace(self, model: Model, others: list[Model]) -> bool:
        others = [one for one in others if one is not model]
        if model.state is not ModelState.ABSENT:
            return False
        if twins := [one for one in others if one.process == model.process]:
            return twins[0].facts.process_options != model.facts.process_options
        return self._admission.why_cannot_join(model, others) is not None
