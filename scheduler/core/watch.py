"""Follows the models in memory: what they hold and cost, and whether one has gone wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scheduler.core import runaways
from scheduler.core.actions import Action, KeepSpare, Reason, Warn, Why
from scheduler.core.models import Model, ModelKind, ModelState, Thrashed
from scheduler.core.pressure import Stage
from scheduler.core.queue import TaskState
from scheduler.core.residency import BACKOFF_FORGOTTEN_AFTER_S, OWN_TRAFFIC_S, Residency
from scheduler.core.tasks import Usage
from scheduler.memory.sample import Sample
from scheduler.units import MIB

LEAST_PROGRESS_BYTES = 64 * MIB  # of a load
FIRST_PAUSE_S = 10
LONGEST_PAUSE_S = 120
LONGEST_PATIENCE_S = 60


class ModelWatch:
    """Learns from samples and from tasks, and stops a model whose work makes the machine thrash."""

    def __init__(self, residency: Residency) -> None:
        self._residency, self._gauge = residency, residency.gauge

    def sampled(
        self, sample: Sample | None, seated: TaskState | None, now_s: float
    ) -> Iterator[Action]:
        residency, gauge = self._residency, self._gauge
        busy: list[tuple[Model, TaskState | None]] = [
            (model, None) for model in residency.loading if model.facts.kind is not ModelKind.REMOTE
        ]
        busy += [(residency.models[seated.task.model], seated)] if seated else []
        elapsed_s, was_calm = gauge.seconds_since_sample(now_s), gauge.stage is Stage.CALM
        own_load = self._is_paging_in([model for model, _ in busy], now_s)
        gauge.observe(sample, now_s, own_load=own_load, is_busy=bool(busy))
        if was_calm != (gauge.stage is Stage.CALM):
            yield KeepSpare(not was_calm, gauge.why() if was_calm else Why(Reason.CALM))
        if sample is None:
            return
        for model, running in busy:
            runaways.note_rereads(model, gauge, elapsed_s)
            yield from self._check_thrashing(model, running, sample, now_s)
        for model in residency.loading:
            held = sample.footprints.get(model.name)
            if held and held.total_bytes > model.held_bytes + LEAST_PROGRESS_BYTES:
                model.stay.footprint, model.stay.grew_at_s = held, now_s
        for model in residency.residents:
            if held := sample.footprints.get(model.name):
                model.stay.footprint, model.can_be_measured = held, held.is_measured
            yield from self._check_footprint(model, now_s, is_typical=False)

    def progressed(self, model: Model, running: TaskState, now_s: float) -> None:
        """A model that thrashing had slowed may stay, if that is over."""
        stay, is_on_pace = model.stay, runaways.note_pace(model, running, now_s)
        is_over = is_on_pace or not (self._gauge.has_just_thrashed or stay.rereading_s)
        if is_over and stay.must_leave and stay.must_leave.reason is Reason.COLLAPSED:
            stay.must_leave = stay.must_leave_since_s = None

    def served(self, model: Model, usage: Usage, now_s: float) -> Iterator[Action]:
        stay, stage = model.stay, self._gauge.stage
        model.active_at_s = model.ran_at_s = now_s
        model.thrashed, stay.rereading_s, stay.reread_bytes = None, 0, 0
        if not stay.served:
            stay.served, stay.load_paged_until_s = True, now_s + OWN_TRAFFIC_S
        if stay.must_leave is None and stage is not Stage.HOLD:
            model.costs = model.costs.after_run(usage)
        # Under pressure, or after a long rest, some of its weights may have been dropped.
        yield from self._check_footprint(model, now_s, is_typical=stage is Stage.CALM)

    def _is_paging_in(self, busy: Sequence[Model], now_s: float) -> bool:
        """Weights are mapped, so much of a load's paging happens during its first task."""
        return any(not model.stay.served for model in busy) or any(
            now_s < model.stay.load_paged_until_s for model in self._residency.models.values()
        )

    def _check_thrashing(
        self, model: Model, running: TaskState | None, sample: Sample, now_s: float
    ) -> Iterator[Action]:
        """A model that has been of use gets to end its task. One that is arriving does not."""
        if model.state is ModelState.UNLOADING or not runaways.is_thrashing(model, self._gauge):
            return
        if (slowdown := runaways.slowdown(model, running, now_s)) is None:
            return
        per_s = sample.per_s
        back = max(per_s.swap_in_bytes, per_s.decompressed_bytes, per_s.refault_bytes)
        numbers = {"read_back_bytes_per_s": back, "room_bytes": sample.room_bytes, **slowdown}
        if model.stay.served:
            yield from _mark_runaway(model, Why(Reason.COLLAPSED, **numbers), now_s)
            return
        tried_s, last = now_s - model.stay.began_s, model.thrashed
        if last and model.stay.began_s - last.at_s > BACKOFF_FORGOTTEN_AFTER_S:
            last = None
        if last is None or tried_s >= last.patience_s:
            pause_s = min(2 * last.pause_s, LONGEST_PAUSE_S) if last else FIRST_PAUSE_S
            model.thrashed = Thrashed(now_s, pause_s, min(2 * tried_s, LONGEST_PATIENCE_S))
            yield self._residency.unload(model, Why(Reason.THRASHING, **numbers), now_s)

    def _check_footprint(self, model: Model, now_s: float, *, is_typical: bool) -> Iterator[Action]:
        stay = model.stay
        if not (stay.footprint and stay.footprint.is_measured and stay.served) or stay.must_leave:
            return
        stay.settled = stay.settled or stay.footprint
        if why := runaways.why_growing(model):
            # What a leak reached says nothing of what the next load needs.
            model.costs = replace(model.costs, peak=stay.settled, peak_at_s=now_s)
            yield from _mark_runaway(model, why, now_s)
        else:
            model.costs = model.costs.after_footprint(stay.footprint, now_s, is_typical=is_typical)


def _mark_runaway(model: Model, why: Why, now_s: float) -> Iterator[Action]:
    if model.stay.must_leave is None:
        model.stay.must_leave, model.stay.must_leave_since_s = why, now_s
        yield Warn(model.name, why)
