"""Whether a model may load: at all, now, and beside the others."""

from collections.abc import Sequence

from scheduler.core.actions import Reason, Why
from scheduler.core.models import Model, ModelKind, ModelState
from scheduler.core.policy import Policy
from scheduler.core.pressure import PressureGauge, Stage

THRASH_LIFETIME_S = 120


class Admission:
    """The rules on memory. Each `why_` method returns None where nothing is in the way."""

    def __init__(self, policy: Policy, gauge: PressureGauge) -> None:
        self._policy, self._gauge = policy, gauge

    def takes_seat(self, model: Model, now_s: float) -> bool:
        """False for a remote model, and for a light embedder that is neither generator nor judge.

        A light embedder lives in the reserve: a switch for each embedding would cost far more.
        """
        kind, roles = model.facts.kind, (self._policy.generator, self._policy.judge)
        if kind is ModelKind.EMBEDS and model.name not in roles:
            return model.needed_bytes(now_s) > self._gauge.reserve_bytes / 2
        return kind is not ModelKind.REMOTE

    def why_too_large(self, model: Model, now_s: float) -> Why | None:
        """A lone model has to fit the machine, not current room: the system makes room for it."""
        is_absent = model.state is ModelState.ABSENT
        return self.why_over_machine(model.least_bytes(now_s)) if is_absent else None

    def why_must_wait(self, model: Model, now_s: float) -> Why | None:
        """Why a model that fits the machine cannot load at the moment."""
        if model.state is not ModelState.ABSENT:
            return None
        return self._why_would_thrash(model, now_s) or self.why_crowded_out(model, now_s)

    def why_crowded_out(self, model: Model, now_s: float) -> Why | None:
        """Foreign models stay, so only the generator may load where they leave too little."""
        sample, needed = self._gauge.sample, model.least_bytes(now_s)
        if not (sample and sample.foreign) or model.name == self._policy.generator:
            return None
        over = self.why_over_machine(needed + sample.foreign_bytes)
        if over is None or not self.takes_seat(model, now_s):
            return None
        numbers = {"needed_bytes": needed, "strangers_bytes": sample.foreign_bytes}
        return Why(Reason.BYPASS, **numbers, limit_bytes=over.numbers["limit_bytes"])

    def why_cannot_join(self, model: Model, others: Sequence[Model], now_s: float) -> Why | None:
        """Why one of the resident others must leave before this model loads."""
        gauge, reserve = self._gauge, self._gauge.reserve_bytes
        if not others or model.facts.kind is ModelKind.REMOTE:
            return None
        if self._policy.one_resident:
            return Why(Reason.ONE_RESIDENT)
        if not (self.takes_seat(model, now_s) and self._count_seated(others, now_s)):
            return self._why_over_cap(sum(one.least_bytes(now_s) for one in (model, *others)))
        if gauge.sample is None or not gauge.is_calm:
            return gauge.why()
        needed = model.needed_bytes(now_s)
        peaks = sum(max(other.needed_bytes(now_s), other.held_bytes) for other in others)
        if why := self._why_over_cap(needed + peaks + gauge.sample.foreign_bytes):
            return why
        yet_to_take = peaks - sum(other.held_bytes for other in others)
        room = gauge.sample.room_bytes - yet_to_take
        if needed + reserve <= room:
            return None
        return Why(Reason.NO_ROOM, needed_bytes=needed, room_bytes=room, reserve_bytes=reserve)

    def why_cannot_stay_together(
        self, residents: Sequence[Model], now_s: float, foreign_models: int = 0
    ) -> Why | None:
        """Staying needs only half of the reserve that joining did, so that a pair does not flap."""
        gauge = self._gauge
        if self._policy.one_resident and len(residents) > 1:  # another program loaded one of them
            return Why(Reason.ONE_RESIDENT)
        if self._count_seated(residents, now_s) + foreign_models < 2:
            return None
        if gauge.sample is None or gauge.stage >= Stage.NO_IDLE_MODEL:
            return gauge.why()
        held = sum(model.held_bytes for model in residents) + gauge.sample.foreign_bytes
        if why := self._why_over_cap(held):
            return why
        room = gauge.sample.room_bytes
        if room >= gauge.reserve_bytes / 2:
            return None
        return Why(Reason.NO_ROOM, room_bytes=room, reserve_bytes=gauge.reserve_bytes)

    def _count_seated(self, models: Sequence[Model], now_s: float) -> int:
        return sum(self.takes_seat(model, now_s) for model in models)

    def _why_would_thrash(self, model: Model, now_s: float) -> Why | None:
        """A model that thrashed the machine waits until there is clearly more room."""
        thrashed, sample = model.thrashed, self._gauge.sample
        if thrashed is None or sample is None or now_s - thrashed.at_s > THRASH_LIFETIME_S:
            return None
        room = sample.room_bytes + sum(held.total_bytes for held in sample.footprints.values())
        room_then = room if thrashed.room_bytes is None else thrashed.room_bytes
        if room >= room_then + self._gauge.reserve_bytes:
            return None
        needed, retry_in_s = model.needed_bytes(now_s), thrashed.at_s + THRASH_LIFETIME_S - now_s
        return Why(Reason.THRASHING, needed_bytes=needed, room_bytes=room, retry_in_s=retry_in_s)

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
