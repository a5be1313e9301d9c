"""Whether a model may load: at all, now, and beside the others."""

from collections.abc import Callable, Sequence

from scheduler.core.actions import Reason, Why
from scheduler.core.models import Model, ModelKind, ModelState
from scheduler.core.policy import Policy
from scheduler.core.pressure import PressureGauge, Stage


class Admission:
    """The rules on memory. Each `why_` method returns None where nothing is in the way."""

    def __init__(self, policy: Policy, gauge: PressureGauge) -> None:
        self._policy, self._gauge = policy, gauge

    def takes_seat(self, model: Model) -> bool:
        """False for a remote model, and for a light embedder that is neither generator nor judge.

        A light embedder lives in the reserve: a switch for each embedding would cost far more.
        """
        kind = model.facts.kind
        if kind is ModelKind.EMBEDS and not self._has_role(model):
            return model.needed_bytes > self._gauge.reserve_bytes / 2
        return kind is not ModelKind.REMOTE

    def why_too_large(self, model: Model) -> Why | None:
        """A lone model has to fit the machine, not current room: the system makes room for it."""
        is_absent = model.state is ModelState.ABSENT
        return self.why_over_machine(model.least_bytes) if is_absent else None

    def why_must_wait(self, model: Model, now_s: float) -> Why | None:
        """Why a model that fits the machine cannot load at the moment."""
        if model.state is not ModelState.ABSENT:
            return None
        return self.why_would_thrash(model, now_s) or self.why_crowded_out(model)

    def why_crowded_out(self, model: Model) -> Why | None:
        """Foreign models stay, so only the generator may load where they leave too little."""
        sample, needed = self._gauge.sample, model.least_bytes
        if not (sample and sample.foreign) or model.name == self._policy.generator:
            return None
        over = self.why_over_machine(needed + sample.foreign_bytes)
        if over is None or not self.takes_seat(model):
            return None
        numbers = {"needed_bytes": needed, "strangers_bytes": sample.foreign_bytes}
        return Why(Reason.BYPASS, **numbers, limit_bytes=over.numbers["limit_bytes"])

    def why_cannot_join(self, model: Model, others: Sequence[Model]) -> Why | None:
        """Why one of the resident others must leave before this model loads."""
        if not others or model.facts.kind is ModelKind.REMOTE:
            return None
        if self._policy.one_resident:
            return Why(Reason.ONE_RESIDENT)
        if not (self.takes_seat(model) and self._count_seated(others)):
            return self._why_over_cap(sum(one.least_bytes for one in (model, *others)))
        if not self._gauge.is_calm:
            return self._gauge.why()
        if why := self._why_no_room(model, others, self._expected_bytes):
            return why
        if why := self._why_no_room(model, others, self._most_bytes):
            return Why(Reason.UNMEASURED, **why.numbers)
        return self._why_unmeasurable([model, *others])

    def _expected_bytes(self, model: Model) -> int:
        """The generator and the judge work all day, so their prompt caches will fill."""
        facts = model.facts
        if facts.stated_bytes or not self._has_role(model):
            return model.needed_bytes
        return max(model.needed_bytes, model.least_bytes + facts.prompt_cache_bytes)

    def _most_bytes(self, model: Model) -> int:
        """An estimate could be as far out as its own size."""
        is_known = model.facts.stated_bytes or model.costs.peak
        return self._expected_bytes(model) + (0 if is_known else model.needed_bytes)

    def _has_role(self, model: Model) -> bool:
        return model.name in (self._policy.generator, self._policy.judge)

    def _why_no_room(
        self, model: Model, others: Sequence[Model], size_bytes: Callable[[Model], int]
    ) -> Why | None:
        sample, reserve = self._gauge.sample, self._gauge.reserve_bytes
        assert sample is not None
        needed = size_bytes(model)
        peaks = sum(max(size_bytes(other), other.held_bytes) for other in others)
        if why := self._why_over_cap(needed + peaks + sample.foreign_bytes):
            return why
        yet_to_take = peaks - sum(other.held_bytes for other in others)
        room = max(0, sample.room_bytes - yet_to_take)
        if needed + reserve <= room:
            return None
        return Why(Reason.NO_ROOM, needed_bytes=needed, room_bytes=room, reserve_bytes=reserve)

    def _why_unmeasurable(self, models: Sequence[Model]) -> Why | None:
        is_unsure = any(
            self.takes_seat(one) and not (one.can_be_measured or one.facts.stated_bytes)
            for one in models
        )
        return Why(Reason.UNMEASURED) if is_unsure else None

    def why_cannot_stay_together(
        self, residents: Sequence[Model], foreign_models: int = 0
    ) -> Why | None:
        """Staying needs only half of the reserve that joining did, so that a pair does not flap."""
        gauge = self._gauge
        if self._policy.one_resident and len(residents) > 1:  # another program loaded one of them
            return Why(Reason.ONE_RESIDENT)
        if self._count_seated(residents) + foreign_models < 2:
            return None
        if gauge.sample is None or gauge.stage >= Stage.NO_IDLE_MODEL:
            return gauge.why()
        held = sum(model.held_bytes for model in residents) + gauge.sample.foreign_bytes
        if why := self._why_over_cap(held) or self._why_unmeasurable(residents):
            return why
        room = gauge.sample.room_bytes
        if room >= gauge.reserve_bytes / 2:
            return None
        return Why(Reason.NO_ROOM, room_bytes=room, reserve_bytes=gauge.reserve_bytes)

    def _count_seated(self, models: Sequence[Model]) -> int:
        return sum(self.takes_seat(model) for model in models)

    def why_would_thrash(self, model: Model, now_s: float) -> Why | None:
        """A model that thrashed the machine waits a while, or until there is clearly more room."""
        thrashed, sample, reserve = model.thrashed, self._gauge.sample, self._gauge.reserve_bytes
        if thrashed is None or sample is None or now_s >= thrashed.retry_at_s:
            return None
        room = sample.room_bytes + sum(held.total_bytes for held in sample.footprints.values())
        room_then = room if thrashed.room_bytes is None else thrashed.room_bytes
        if room >= min(room_then, model.needed_bytes) + reserve:
            return None
        return Why(
            Reason.THRASHING,
            needed_bytes=model.needed_bytes,
            room_bytes=room,
            reserve_bytes=reserve,
            retry_in_s=thrashed.retry_at_s - now_s,
        )

    def why_over_machine(self, needed: int) -> Why | None:
        gauge = self._gauge
        if (why := self._why_over_cap(needed)) or gauge.sample is None:
            return why
        total = gauge.sample.levels.total_bytes
        limit = total - gauge.wired_bytes - gauge.reserve_bytes
        if needed <= limit:
            return None
        return Why(
            Reason.OVER_MACHINE,
            needed_bytes=needed,
            limit_bytes=limit,
            total_bytes=total,
            wired_bytes=gauge.wired_bytes,
            reserve_bytes=gauge.reserve_bytes,
        )

    def _why_over_cap(self, needed_bytes: int) -> Why | None:
        sample = self._gauge.sample
        caps = {
            Reason.OVER_BUDGET: self._policy.budget_bytes,
            Reason.OVER_GPU_LIMIT: sample.levels.gpu_limit_bytes if sample else None,
        }
        for reason, limit_bytes in caps.items():
            if limit_bytes is not None and needed_bytes > limit_bytes:
                return Why(reason, needed_bytes=needed_bytes, limit_bytes=limit_bytes)
        return None
