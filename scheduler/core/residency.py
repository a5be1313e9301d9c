"""Which models are in memory, and which must leave."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from scheduler.core.actions import Load, Reason, TakeOver, Unload, Why
from scheduler.core.admission import Admission
from scheduler.core.costs import seconds_left
from scheduler.core.events import LoadedOutside, Prepared
from scheduler.core.models import Model, ModelKind, ModelState
from scheduler.core.policy import Policy
from scheduler.core.pressure import PressureGauge

# A sample this soon after a model computed may still show that model's own paging.
OWN_TRAFFIC_S = 2
FIRST_BACKOFF_S = 30
BACKOFF_FORGOTTEN_AFTER_S = 600
RELEASE_AGAIN_AFTER_S = 60  # a model whose unload has failed


class Residency:
    """Follows each model through loading and unloading, and chooses which one leaves."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.models: dict[str, Model] = {}
        self.gauge = PressureGauge(policy.reserve_bytes)
        self.admission = Admission(policy, self.gauge)
        self._idle_sheds, self._shed_at_s = 0, -math.inf

    @property
    def residents(self) -> list[Model]:
        return [model for model in self.models.values() if model.state is ModelState.RESIDENT]

    @property
    def _in_memory(self) -> list[Model]:
        return [model for model in self.residents if model.facts.kind is not ModelKind.REMOTE]

    @property
    def holding_memory(self) -> list[Model]:
        """Those that are resident here, or on their way in or out."""
        return [
            model
            for model in self.models.values()
            if model.state is not ModelState.ABSENT and model.facts.kind is not ModelKind.REMOTE
        ]

    @property
    def loading(self) -> list[Model]:
        return [model for model in self.models.values() if model.state is ModelState.LOADING]

    @property
    def changing(self) -> Model | None:
        """A model whose load or unload holds up the seat."""
        for model in self.models.values():
            is_loading = model.state is ModelState.LOADING and not model.stay.loaded_beside
            if is_loading or model.state is ModelState.UNLOADING:
                return model
        return None

    def prepared(self, event: Prepared, now_s: float = 0) -> None:
        new = event.facts
        if (model := self.models.get(event.model)) is None or model.state is ModelState.ABSENT:
            self.models[event.model] = Model(event.model, new, event.costs, prepared_at_s=now_s)
            return
        old, model.facts = model.facts, new
        if old.identity != new.identity or not new.process_key:
            model.costs = event.costs
        was, now = ((facts.process_key, facts.process_options) for facts in (old, new))
        if was != now or not new.process_key:  # otherwise its process still serves
            model.stay.must_leave, model.stay.must_leave_since_s = Why(Reason.REPLACED), None

    def twin(self, model: Model) -> Model | None:
        """The other model that has this one's process, if one does."""
        if not model.facts.process_key:
            return None
        twins = (one for one in self.holding_memory if one.process == model.process)
        return next((one for one in twins if one is not model), None)

    def holder(self, name: str) -> Model:
        """The model of that name, or the twin that has its process."""
        return self.twin(self.models[name]) or self.models[name]

    def can_take_over(self, model: Model) -> bool:
        twin = self.twin(model)
        if twin is None or twin.state is not ModelState.RESIDENT or twin.stay.must_leave:
            return False
        return twin.facts.process_options == model.facts.process_options

    def take_over(self, model: Model, why: Why, now_s: float) -> TakeOver:
        twin = self.twin(model)
        assert twin is not None
        model.stay = twin.stay
        model.enter(ModelState.RESIDENT, now_s)
        twin.enter(ModelState.ABSENT, now_s)
        return TakeOver(model.name, why, twin.name)

    def eviction(self, model: Model) -> Unload | None:
        """The unload that has to come before this model's load."""
        if twin := self.twin(model):
            return None if self.can_take_over(model) else Unload(twin.name, Why(Reason.REPLACED))
        residents = [other for other in self._in_memory if other is not model]
        why = self.admission.why_cannot_join(model, residents)
        if why is None:
            return None
        return Unload(min(residents, key=lambda other: self._leaving_order(other)).name, why)

    def generator_and_judge_fit(self) -> bool | None:
        """Together, on the machine as it is now. None while that is not known."""
        roles = self._policy.generator, self._policy.judge
        pair = [model for name, model in self.models.items() if name in roles]
        if len(pair) < 2:
            return None
        joining, staying = sorted(pair, key=lambda model: model.state is ModelState.RESIDENT)
        if joining.state is ModelState.RESIDENT or self.can_take_over(joining):
            return True
        why = self.admission.why_cannot_join(joining, [staying])
        return None if why and why.reason is Reason.UNMEASURED else why is None

    def _leaving_order(self, model: Model) -> tuple[bool, float, float]:
        """The lowest leaves first."""
        is_light = not self.admission.takes_seat(model)
        return is_light, model.stay.dismissed_within_s, model.active_at_s

    def loaded_outside(self, event: LoadedOutside, now_s: float) -> None:
        """What another program has just loaded is in use, so ours are the ones to make way."""
        if event.ours and (model := self.models[event.model]).state is ModelState.ABSENT:
            model.enter(ModelState.RESIDENT, now_s)
            if self.gauge.sample:
                model.stay.footprint = self.gauge.sample.footprints.get(model.name)
        present = [*self._in_memory, *filter(None, [self.changing])]
        crowding = self.admission.why_cannot_stay_together(present, not event.ours)
        for model in present:
            why = crowding or self.admission.why_crowded_out(model)
            stays = model.name in (event.model, self._policy.generator)
            if why and not stays and self.admission.takes_seat(model):
                model.stay.must_leave = model.stay.must_leave or Why(Reason.BYPASS, **why.numbers)

    def switch_s(self, model: Model, now_s: float) -> float:
        """The time until this model could compute, were its switch to go ahead now."""
        if model.state is ModelState.RESIDENT or self.can_take_over(model):
            return 0
        load_s = model.costs.expected_load_s
        if model.state is ModelState.LOADING:
            return seconds_left(load_s, now_s - model.active_at_s)
        eviction = self.eviction(model)
        return load_s + (self.models[eviction.model].costs.expected_unload_s if eviction else 0)

    def step_towards(self, model: Model, why: Why, now_s: float) -> Load | Unload:
        if eviction := self.eviction(model):
            return self.unload(self.models[eviction.model], eviction.why, now_s)
        return self.load(model, why, now_s)

    def load(self, model: Model, why: Why, now_s: float, *, beside: bool = False) -> Load:
        model.enter(ModelState.LOADING, now_s)
        model.stay.began_s, model.stay.loaded_beside = now_s, beside
        return Load(model.name, why)

    def unload(self, model: Model, why: Why, now_s: float) -> Unload:
        model.enter(ModelState.UNLOADING, now_s)
        return Unload(model.name, why)

    def loaded(self, model: Model, seconds: float, now_s: float) -> None:
        if model.state is not ModelState.LOADING:  # the load was stopped just as it ended
            return
        model.enter(ModelState.RESIDENT, now_s)
        model.stay.footprint = None  # the next sample has the whole footprint
        model.stay.load_paged_until_s = now_s + OWN_TRAFFIC_S
        model.costs = model.costs.after_load(seconds)

    def unload_failed(self, model: Model, now_s: float) -> None:
        model.stay.must_leave, model.stay.must_leave_since_s = None, None
        model.stay.unload_failed_at_s = now_s
        model.enter(ModelState.RESIDENT, now_s)

    def gone(self, model: Model, now_s: float) -> None:
        model.enter(ModelState.ABSENT, now_s)
        if self.gauge.sample:
            self.gauge.sample = self.gauge.sample.without(model.name)
        if model.thrashed and model.thrashed.room_bytes is None and self.gauge.sample:
            model.thrashed = replace(model.thrashed, room_bytes=self.gauge.sample.room_bytes)

    def releases(
        self, in_use: Collection[str], awaited: Collection[str], now_s: float
    ) -> Iterator[Unload]:
        """Models that are in use stay. Awaited ones leave only for a fault or to end a pair."""
        free = [model for model in self.residents if model.name not in in_use]
        free.sort(key=lambda model: (model.name in awaited, *self._leaving_order(model)))
        for model in free:
            why = model.stay.must_leave
            is_stuck = now_s < model.stay.unload_failed_at_s + RELEASE_AGAIN_AFTER_S
            if why is None and self.changing is None and not is_stuck:
                staying = [one for one in self._in_memory if one.stay.must_leave is None]
                why = self.admission.why_cannot_stay_together(staying)
                if why is None and model.name not in awaited:
                    why = self._why_release_idle(model, now_s)
            if why:
                yield self.unload(model, why, now_s)

    def release_at_s(self, model: Model) -> float:
        """If it stays idle."""
        return max(model.idle_until_s, model.stay.unload_failed_at_s + RELEASE_AGAIN_AFTER_S)

    def _why_release_idle(self, model: Model, now_s: float) -> Why | None:
        idle_s = now_s - model.active_at_s
        if now_s >= model.idle_until_s:
            was_dismissed = model.stay.dismissed_within_s < model.facts.idle_unload_s
            return Why(Reason.DISMISSED if was_dismissed else Reason.IDLE, idle_s=idle_s)
        if not self.gauge.is_thrashing or model.facts.kind is ModelKind.REMOTE:
            return None
        # A model that keeps being asked back is kept for longer each time, so it cannot flap.
        sheds = self._idle_sheds if now_s - self._shed_at_s < BACKOFF_FORGOTTEN_AFTER_S else 0
        if idle_s < (FIRST_BACKOFF_S * 2 ** (sheds - 1) if sheds else OWN_TRAFFIC_S):
            return None
        self._idle_sheds, self._shed_at_s = sheds + 1, now_s
        return self.gauge.why()
