"""Which models are in memory, and which must leave."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from scheduler.core import runaways
from scheduler.core.actions import Action, KeepSpare, Load, Reason, TakeOver, Unload, Warn, Why
from scheduler.core.admission import Admission
from scheduler.core.events import LoadedOutside, Prepared
from scheduler.core.models import Model, ModelKind, ModelState, Thrashed
from scheduler.core.policy import Policy
from scheduler.core.pressure import PressureGauge, Stage
from scheduler.core.tasks import Usage
from scheduler.memory.sample import Sample
from scheduler.units import MIB

# A sample this soon after a model computed may still show that model's own paging.
OWN_TRAFFIC_S = 0.75
LEAST_PROGRESS_BYTES = 64 * MIB  # of a load
FIRST_BACKOFF_S = 30
BACKOFF_FORGOTTEN_AFTER_S = 600


class Residency:
    """Follows each model through loading and unloading, and chooses which one leaves."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.models: dict[str, Model] = {}
        self.gauge = PressureGauge(policy.reserve_bytes)
        self.admission = Admission(policy, self.gauge)
        self._sampled_at_s: float | None = None
        self._load_settled_at_s = 0.0
        self._lone_sheds = 0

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

    def prepared(self, event: Prepared) -> None:
        new = event.facts
        if (model := self.models.get(event.model)) is None or model.state is ModelState.ABSENT:
            self.models[event.model] = Model(event.model, new, event.costs)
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

    def eviction(self, model: Model, now_s: float) -> Unload | None:
        """The unload that has to come before this model's load."""
        if twin := self.twin(model):
            return None if self.can_take_over(model) else Unload(twin.name, Why(Reason.REPLACED))
        residents = [other for other in self._in_memory if other is not model]
        why = self.admission.why_cannot_join(model, residents, now_s)
        if why is None:
            return None
        return Unload(min(residents, key=lambda other: self._leaving_order(other, now_s)).name, why)

    def generator_and_judge_fit(self, now_s: float) -> bool | None:
        """Together, on the machine as it is now. None unless both are known."""
        roles = self._policy.generator, self._policy.judge
        pair = [model for name, model in self.models.items() if name in roles]
        if len(pair) < 2:
            return None
        joining, staying = sorted(pair, key=lambda model: model.state is ModelState.RESIDENT)
        is_there = joining.state is ModelState.RESIDENT or self.can_take_over(joining)
        return is_there or not self.admission.why_cannot_join(joining, [staying], now_s)

    def _leaving_order(self, model: Model, now_s: float) -> tuple[bool, float, float]:
        """The lowest leaves first."""
        is_light = not self.admission.takes_seat(model, now_s)
        return is_light, model.stay.dismissed_within_s, model.active_at_s

    def loaded_outside(self, event: LoadedOutside, now_s: float) -> None:
        """What another program has just loaded is in use, so ours are the ones to make way."""
        if event.ours and (model := self.models[event.model]).state is ModelState.ABSENT:
            model.enter(ModelState.RESIDENT, now_s)
            if self.gauge.sample:
                model.stay.footprint = self.gauge.sample.footprints.get(model.name)
        present = [*self._in_memory, *filter(None, [self.changing])]
        crowding = self.admission.why_cannot_stay_together(present, now_s, not event.ours)
        for model in present:
            why = crowding or self.admission.why_crowded_out(model, now_s)
            stays = model.name in (event.model, self._policy.generator)
            if why and not stays and self.admission.takes_seat(model, now_s):
                model.stay.must_leave = model.stay.must_leave or Why(Reason.BYPASS, **why.numbers)

    def switch_s(self, model: Model, now_s: float) -> float:
        """The time until this model could compute, were its switch to go ahead now."""
        if model.state is ModelState.RESIDENT or self.can_take_over(model):
            return 0
        load_s = model.costs.expected_load_s
        if model.state is ModelState.LOADING:
            return max(0, load_s - (now_s - model.active_at_s))
        eviction = self.eviction(model, now_s)
        return load_s + (self.models[eviction.model].costs.expected_unload_s if eviction else 0)

    def step_towards(self, model: Model, why: Why, now_s: float) -> Load | Unload:
        if eviction := self.eviction(model, now_s):
            return self.unload(self.models[eviction.model], eviction.why, now_s)
        return self.load(model, why, now_s)

    def load(self, model: Model, why: Why, now_s: float, *, beside: bool = False) -> Load:
        model.enter(ModelState.LOADING, now_s)
        model.stay.loaded_beside = beside
        return Load(model.name, why)

    def unload(self, model: Model, why: Why, now_s: float) -> Unload:
        model.enter(ModelState.UNLOADING, now_s)
        return Unload(model.name, why)

    def loaded(self, model: Model, seconds: float, now_s: float) -> None:
        if model.state is not ModelState.LOADING:  # the load was stopped just as it ended
            return
        model.enter(ModelState.RESIDENT, now_s)
        model.thrashed = model.stay.footprint = None  # the next sample has the whole footprint
        self._load_settled_at_s = now_s + OWN_TRAFFIC_S
        model.costs = model.costs.after_load(seconds)

    def gone(self, model: Model, now_s: float) -> None:
        model.enter(ModelState.ABSENT, now_s)
        if self.gauge.sample:
            self.gauge.sample = self.gauge.sample.without(model.name)
        if model.thrashed and model.thrashed.room_bytes is None and self.gauge.sample:
            model.thrashed = replace(model.thrashed, room_bytes=self.gauge.sample.room_bytes)

    def progressed(self, model: Model, usage: Usage, now_s: float) -> Iterator[Action]:
        if self.gauge.stage is not Stage.CALM and (why := runaways.why_collapsed(model, usage)):
            yield from self._mark_runaway(model, why, now_s)

    def served(self, model: Model, usage: Usage, now_s: float) -> Iterator[Action]:
        model.active_at_s = model.ran_at_s = now_s
        model.stay.dismissed_within_s = math.inf
        if not model.stay.served:
            model.stay.served = True
            self._load_settled_at_s = now_s + OWN_TRAFFIC_S
        if model.stay.must_leave is None:
            model.costs = model.costs.after_run(usage)
        yield from self._check_footprint(model, now_s)

    def observe(self, sample: Sample | None, running: str | None, now_s: float) -> Iterator[Action]:
        elapsed_s = now_s - (now_s if self._sampled_at_s is None else self._sampled_at_s)
        self._sampled_at_s = now_s
        # Weights are mapped, so much of a load's paging happens during its first task.
        arriving = [
            model
            for model in self.models.values()
            if model.state is ModelState.LOADING
            or (model.name == running and not model.stay.served)
        ]
        was_calm = self.gauge.stage is Stage.CALM
        self.gauge.observe(
            sample, now_s, own_load=bool(arriving) or now_s < self._load_settled_at_s
        )
        if was_calm != (self.gauge.stage is Stage.CALM):
            yield KeepSpare(not was_calm, self.gauge.why())
        if now_s - self.gauge.strained_at_s > BACKOFF_FORGOTTEN_AFTER_S:
            self._lone_sheds = 0
        if sample is None:
            return
        for model in arriving:
            why = runaways.watch_load(model, sample, elapsed_s, now_s)
            if why and model.state is not ModelState.UNLOADING:
                model.thrashed = Thrashed(now_s)
                yield self.unload(model, why, now_s)
        for model in self.loading:
            held = sample.footprints.get(model.name)
            if held and held.total_bytes > model.held_bytes + LEAST_PROGRESS_BYTES:
                model.stay.footprint, model.stay.grew_at_s = held, now_s
        for model in self.residents:
            model.stay.footprint = sample.footprints.get(model.name, model.stay.footprint)
            yield from self._check_footprint(model, now_s)

    def releases(
        self, in_use: Collection[str], awaited: Collection[str], now_s: float
    ) -> Iterator[Unload]:
        """Models that are in use stay. Awaited ones leave only for a fault or to end a pair."""
        free = [model for model in self.residents if model.name not in in_use]
        free.sort(key=lambda model: (model.name in awaited, *self._leaving_order(model, now_s)))
        for model in free:
            why = model.stay.must_leave
            if why is None and self.changing is None:
                staying = [one for one in self._in_memory if one.stay.must_leave is None]
                why = self.admission.why_cannot_stay_together(staying, now_s)
                if why is None and model.name not in awaited:
                    why = self._why_release_idle(model, now_s)
            if why:
                yield self.unload(model, why, now_s)

    def _why_release_idle(self, model: Model, now_s: float) -> Why | None:
        idle_s = now_s - model.active_at_s
        if now_s >= model.idle_until_s:
            was_dismissed = model.stay.dismissed_within_s < model.facts.idle_unload_s
            return Why(Reason.DISMISSED if was_dismissed else Reason.IDLE, idle_s=idle_s)
        # A model that keeps being asked back is kept for longer each time, so it cannot flap.
        backoff_s = FIRST_BACKOFF_S * 2 ** (self._lone_sheds - 1) if self._lone_sheds else 0
        strained_while_idle = self.gauge.strained_at_s > model.active_at_s + OWN_TRAFFIC_S
        if self.gauge.stage >= Stage.NO_IDLE_MODEL and strained_while_idle and idle_s >= backoff_s:
            self._lone_sheds += 1
            return self.gauge.why()
        return None

    def _check_footprint(self, model: Model, now_s: float) -> Iterator[Action]:
        stay = model.stay
        if stay.footprint is None or not stay.served or stay.must_leave:
            return
        stay.settled = stay.settled or stay.footprint
        if why := runaways.why_growing(model):
            # What a leak reached says nothing of what the next load needs.
            model.costs = replace(model.costs, peak=stay.settled, peak_at_s=now_s)
            yield from self._mark_runaway(model, why, now_s)
        else:
            model.costs = model.costs.after_footprint(stay.footprint, now_s)

    def _mark_runaway(self, model: Model, why: Why, now_s: float) -> Iterator[Action]:
        if model.stay.must_leave is None:
            model.stay.must_leave, model.stay.must_leave_since_s = why, now_s
            yield Warn(model.name, why)
