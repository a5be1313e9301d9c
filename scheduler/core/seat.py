"""The seat: takes an event and the time, and says what to do.

One task has the seat at a time, and none while a model loads. `beside.py` has the exceptions.
"""

import math
from collections.abc import Iterator
from itertools import count

from scheduler.core import events, forecast, ordering, runaways
from scheduler.core.actions import Action, Fail, Pause, Reason, Start, Stop, Unload, Why
from scheduler.core.beside import Beside
from scheduler.core.linger import Linger
from scheduler.core.models import Model, ModelState
from scheduler.core.ordering import Claim, Turn
from scheduler.core.policy import Policy
from scheduler.core.pressure import Stage
from scheduler.core.queue import Lane, Queue, TaskState
from scheduler.core.residency import Residency
from scheduler.core.tasks import Priority, Task
from scheduler.errors import Fault, HotseatError

# Waiting for as long as a switch there and back takes costs at most twice the best possible choice.
ROUND_TRIP_IN_SWITCHES = 2
SHORTEST_IDLE_RETURN_S = 5


class Seat:
    """Decides which task computes, and which model loads or unloads."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.residency = Residency(policy)
        self.models, self._admission = self.residency.models, self.residency.admission
        self.queue = Queue()
        self.running: TaskState | None = None
        self.beside = Beside(self.queue, self.residency)
        self.wake_at_s = math.inf  # send a Tick then
        self.lingering = False
        self._switching_to: str | None = None  # a switch, once begun, serves a task of this model
        self._linger = Linger()
        self.generator_displaced = False
        self._load_only_ids = count(-1, -1)

    def handle(self, event: events.Event, now_s: float) -> list[Action]:
        self.wake_at_s, self.lingering = math.inf, False
        return [
            *self._record(event, now_s),
            *self._end_stalls(now_s),
            *self._release(now_s),
            *self._advance_beside(now_s),
            *self._advance(now_s),
            *self._advance_beside(now_s),  # a rival for its memory may have just been refused
        ]

    @property
    def computing(self) -> list[TaskState]:
        return [*filter(None, [self.running]), *self.beside.running.values()]

    def claims(self, now_s: float) -> list[Claim]:
        """Of the lanes that wait for the seat."""
        return [self.claim(lane, now_s) for lane in self._lanes_for_seat(now_s)]

    def why_refused(self, task: Task, now_s: float) -> Why | None:
        """Why a task would be refused on arrival."""
        model = self.models[task.model]
        if (why := self._admission.why_too_large(model, now_s)) or task.deadline_at_s == math.inf:
            return why
        if self.beside.takes(model, now_s):
            return forecast.why_too_late(task, [], None, self.residency, now_s)
        lanes = self._lanes_for_seat(now_s)
        return forecast.why_too_late(task, lanes, self.running, self.residency, now_s)

    def _lanes_for_seat(self, now_s: float) -> list[Lane]:
        lanes = self.queue.lanes()
        return [lane for lane in lanes if not self.beside.takes(self.models[lane.model], now_s)]

    def _record(self, event: events.Event, now_s: float) -> Iterator[Action]:
        match event:
            case events.Prepared():
                self.residency.prepared(event)
            case events.Profiled(model, costs):
                self.models[model].costs = costs
            case events.Arrived(task):
                yield from self._admit(task, now_s)
            case events.Wanted(model, priority):
                self._want(model, priority, now_s)
            case events.Dismissed(model, within_s):
                yield from self._dismiss(self.residency.holder(model), within_s, now_s)
            case events.Kept(model, for_s):
                self.residency.holder(model).stay.kept_for_s = for_s
            case events.Cancelled(task_id):
                yield from self._cancel(task_id)
            case events.Progressed(task_id, usage) if running := self._running(task_id):
                running.progressed_s, running.usage = now_s, usage
                busy = self.models[running.task.model]
                yield from self.residency.progressed(busy, usage, now_s)
            case events.Paused(task_id) if running := self._running(task_id):
                if not running.cancelled:  # if it was, a Finished follows
                    self._vacate(running, now_s)
                    running.paused_at_s = now_s
                    self.queue.add(running)
            case events.Finished(task_id) if running := self._running(task_id):
                name = running.task.model
                if running is self.running:
                    self._linger.served(running, now_s, more_wait=bool(self.queue.lanes(name)))
                self._vacate(running, now_s)
                yield from self.residency.served(self.models[name], running.usage, now_s)
            case events.Loaded(model, seconds, facts):
                self.models[model].facts = facts or self.models[model].facts
                self.residency.loaded(self.models[model], seconds, now_s)
            case events.LoadFailed(name, error) if self.models[name].state is ModelState.LOADING:
                yield from self._fail_load(self.models[name], error, now_s)
            case events.Unloaded(name, seconds):
                self.models[name].costs = self.models[name].costs.after_unload(seconds)
                self.residency.gone(self.models[name], now_s)
            case events.UnloadFailed(name, error):
                self.models[name].stay.must_leave = None
                self.models[name].enter(ModelState.RESIDENT, now_s)
                heads = self.queue.heads(self._switching_to) if self._switching_to else []
                yield from self._fail(heads, Why(Reason.UNLOAD_FAILED), error)
                self._switching_to = None
            case events.LoadedOutside():
                self.residency.loaded_outside(event, now_s)
            case events.Lost(name, error) if self.models[name].state is ModelState.RESIDENT:
                yield from self._fail_started(name, Why(Reason.LOST), error)
                self.residency.gone(self.models[name], now_s)
            case events.Sampled(sample):
                computing = self.running.task.model if self.running else None
                for action in self.residency.observe(sample, computing, now_s):
                    if isinstance(action, Unload):
                        yield from self._fail_started(action.model, action.why)
                    yield action

    def _running(self, task_id: int) -> TaskState | None:
        has_seat = self.running and self.running.task.id == task_id
        return self.running if has_seat else self.beside.running.get(task_id)

    def _admit(self, task: Task, now_s: float) -> Iterator[Action]:
        why = self.why_refused(task, now_s)
        self._linger.arrived(task, now_s, refused=why is not None)
        if why:
            yield Fail(task, why)
            if why.reason is Reason.DEADLINE:
                self._want(task.model, task.priority, now_s)
        else:
            self.queue.add(TaskState(task, now_s))

    def _want(self, model: str, priority: Priority, now_s: float) -> None:
        if self.models[model].state is ModelState.ABSENT and not self.queue.lanes(model):
            task = Task(next(self._load_only_ids), "", model, priority)
            self.queue.add(TaskState(task, now_s, loads_only=True))

    def _dismiss(self, model: Model, within_s: float, now_s: float) -> Iterator[Action]:
        if model.state is ModelState.RESIDENT:
            model.stay.dismissed_within_s = within_s
        elif model.state is ModelState.LOADING and not (within_s or self.queue.lanes(model.name)):
            yield self.residency.unload(model, Why(Reason.DISMISSED), now_s)

    def _cancel(self, task_id: int) -> Iterator[Action]:
        if running := self._running(task_id):
            running.interrupted = running.cancelled = True
            yield Stop(running.task, Why(Reason.CANCELLED))
        elif (entry := self.queue.remove(task_id)) and entry.started:
            yield Stop(entry.task, Why(Reason.CANCELLED))

    def _vacate(self, running: TaskState, now_s: float) -> None:
        self._forget(running)
        self.queue.lane(running.task).served_s = now_s

    def _forget(self, running: TaskState) -> None:
        if self.beside.running.pop(running.task.id, None) is None:
            self.running = None

    def _fail_load(
        self, model: Model, error: HotseatError | None, now_s: float
    ) -> Iterator[Action]:
        self.residency.gone(model, now_s)
        waiting = [entry for entry in self.queue if entry.task.model == model.name]
        waiting.sort(key=lambda entry: (entry.task.priority.rank, entry.arrived_s))
        # A worker may die by chance, so the next task gets a load of its own.
        failed = waiting[:1] if error and error.fault is Fault.WORKER_DIED else waiting
        yield from self._fail(failed, Why(Reason.LOAD_FAILED), error)

    def _fail(
        self, entries: list[TaskState], why: Why, error: HotseatError | None = None
    ) -> Iterator[Action]:
        for entry in entries:
            self.queue.remove(entry.task.id)
            if not entry.loads_only:
                yield Fail(entry.task, why, error)

    def _fail_started(
        self, model: str, why: Why, error: HotseatError | None = None
    ) -> Iterator[Action]:
        """What has been computed lives in the worker, and goes with it."""
        for running in self.computing:
            if running.task.model != model:
                continue
            self._forget(running)
            if not running.cancelled:
                yield Fail(running.task, why, error)
        yield from self._fail(self.queue.paused(model), why, error)

    def _end_stalls(self, now_s: float) -> Iterator[Action]:
        limit_s = self.policy.stall_s
        for model, since_s in runaways.last_progress(self.models, self.computing):
            self._wake_at(since_s + limit_s, now_s)
            if now_s < since_s + limit_s or model.state is ModelState.UNLOADING:
                continue
            why = Why(Reason.STALLED, stalled_s=now_s - since_s, limit_s=limit_s)
            if model.state is ModelState.LOADING:
                yield from self._fail(self.queue.heads(model.name), why)
            yield from self._fail_started(model.name, why)
            yield self.residency.unload(model, why, now_s)

    def _release(self, now_s: float) -> Iterator[Action]:
        claims = [self.claim(lane, now_s) for lane in self.queue.lanes()]
        awaited = {
            self.residency.holder(claim.lane.model).name for claim in claims if claim.held is None
        }
        if not any(claim.lane.model == self._switching_to for claim in claims):
            self._switching_to = None
        in_use = {entry.task.model for entry in (*self.queue.paused(), *self.computing)}
        if self._switching_to and self.models[self._switching_to].stay.must_leave is None:
            in_use.add(self._switching_to)
        yield from self.residency.releases(in_use, awaited, now_s)
        for model in self.residency.residents:
            self._wake_at(model.idle_until_s, now_s)

    def _advance_beside(self, now_s: float) -> Iterator[Action]:
        for lanes in self.beside.lanes_by_process(now_s):
            while claims := [self.claim(lane, now_s) for lane in lanes if lane.entries]:
                for claim in claims:
                    self._wake_at(claim.latest_start_s, now_s)
                if (turn := ordering.next_turn(claims, now_s)) is None:
                    break
                entry, why = turn.claim.lane.head, Why(Reason.BESIDE)
                if self.beside.is_occupied(model := self.models[entry.task.model], self.running):
                    break
                if self.residency.can_take_over(model):
                    yield self.residency.take_over(model, why, now_s)
                if refused := self._why_cannot_start(entry, model, now_s):
                    yield from self._fail([entry], refused)
                elif model.state is ModelState.RESIDENT:
                    yield from self._start(entry, why, now_s, beside=True)
                elif self.beside.takes(model, now_s):  # another may have just taken its place
                    self._wake_at(now_s + self.policy.stall_s, now_s)
                    yield self.residency.load(model, why, now_s, beside=True)
                else:
                    break

    def _advance(self, now_s: float) -> Iterator[Action]:
        while self.residency.changing is None:
            if self.running:
                yield from self._pause(self.running, now_s)
                return
            turn = self._next_turn(now_s)
            if turn is None:
                self._return_generator(now_s)
                if not any(claim.held is None for claim in self.claims(now_s)):
                    return
                continue
            entry = turn.claim.lane.head
            model = self.models[entry.task.model]
            if self.beside.holds_up(model, now_s):
                return
            if self.residency.can_take_over(model):
                yield self.residency.take_over(model, turn.why, now_s)
            if why := self._why_cannot_start(entry, model, now_s):
                yield from self._fail([entry], why)
            elif model.state is not ModelState.RESIDENT:
                if not self._should_linger(turn, model, now_s):
                    yield self._switch(model, turn, now_s)
                return
            else:
                yield from self._start(entry, turn.why, now_s)

    def _start(
        self, entry: TaskState, why: Why, now_s: float, *, beside: bool = False
    ) -> Iterator[Action]:
        if not beside or self._switching_to == entry.task.model:
            self._switching_to = None
        self.queue.remove(entry.task.id)
        if entry.loads_only:
            self._linger.last = entry
            return
        entry.start(now_s)
        entry.reached_bound |= why.reason is Reason.BOUND_REACHED
        if beside:
            self.beside.running[entry.task.id] = entry
        else:
            self.running = entry
        self._wake_at(now_s + self.policy.stall_s, now_s)
        yield Start(entry.task, why)

    def _pause(self, running: TaskState, now_s: float) -> Iterator[Action]:
        if running.interrupted or not self.models[running.task.model].facts.can_pause:
            return
        if ordering.should_pause(running, self.claims(now_s), self.policy, now_s):
            running.interrupted = True
            yield Pause(running.task, Why(Reason.URGENT))

    def _next_turn(self, now_s: float) -> Turn | None:
        claims = self.claims(now_s)
        for claim in claims:
            self._wake_at(claim.latest_start_s, now_s)
        committed = [claim for claim in claims if claim.lane.model == self._switching_to]
        if committed and self.models[committed[0].lane.model].thrashed is None:
            first = min(committed, key=ordering.place_in_line)
            turn = ordering.next_turn(committed, now_s)
            if turn and turn.why.reason is not Reason.RESIDENT:
                return turn
            claim = turn.claim if turn else first  # the model is resident because of this task
            waited_s = now_s - claim.lane.head.arrived_s
            return Turn(claim, Why(Reason.FIRST_IN_LINE, waited_s=waited_s))
        return ordering.turn_around_pauses(claims, self.policy, now_s)

    def claim(self, lane: Lane, now_s: float) -> Claim:
        model = self.models[lane.model]
        held = self._admission.why_must_wait(model, now_s)
        gauge = self.residency.gauge
        if lane.priority is Priority.BACKGROUND and gauge.stage is Stage.HOLD:
            held = held or (None if lane.head.started else gauge.why())
        return Claim(
            lane,
            model.state is ModelState.RESIDENT or self.residency.can_take_over(model),
            self.residency.switch_s(model, now_s),
            model.costs.run_s(lane.head.task),
            ordering.bound_s(self.policy, lane, model.costs.expected_load_s),
            held,
        )

    def _why_cannot_start(self, entry: TaskState, model: Model, now_s: float) -> Why | None:
        if model.state is ModelState.RESIDENT:
            return (
                None if entry.started else forecast.why_too_late_to_start(entry.task, model, now_s)
            )
        too_large = self._admission.why_too_large(model, now_s)
        return too_large or self._admission.why_must_wait(model, now_s)

    def _should_linger(self, turn: Turn, model: Model, now_s: float) -> bool:
        last = self._linger.last
        if last is None or self._switching_to or turn.why.reason is not Reason.FIRST_IN_LINE:
            return False
        idle = self.models[last.task.model]
        if idle.state is not ModelState.RESIDENT or not self.residency.eviction(model, now_s):
            return False
        if idle.stay.dismissed_within_s < math.inf:
            return False
        round_trip_s = turn.claim.switch_s + idle.costs.expected_load_s
        wait_s = self._linger.wait_s(turn.claim.lane.priority, round_trip_s, len(self.queue))
        until_s = min(idle.active_at_s + wait_s, turn.claim.deadline_start_s)
        self._wake_at(until_s, now_s)
        self.lingering = now_s < until_s
        return self.lingering

    def _switch(self, model: Model, turn: Turn, now_s: float) -> Action:
        self._switching_to = model.name
        why = Why(Reason.WANTED) if turn.claim.lane.head.loads_only else turn.why
        action = self.residency.step_towards(model, why, now_s)
        if action.model == self.policy.generator:
            served = self.models[action.model].stay.served
            self.generator_displaced = isinstance(action, Unload) and served
        self._wake_at(now_s + self.policy.stall_s, now_s)
        return action

    def _return_generator(self, now_s: float) -> None:
        """Undo a switch once the seat has gone quiet, unless the last return was for nothing."""
        if not self.generator_displaced or self.residency.gauge.stage is not Stage.CALM:
            return
        assert self.policy.generator is not None
        generator = self.models[self.policy.generator]
        quiet_since_s = max(model.active_at_s for model in self.models.values())
        round_trip_s = ROUND_TRIP_IN_SWITCHES * self.residency.switch_s(generator, now_s)
        return_at_s = quiet_since_s + max(round_trip_s, SHORTEST_IDLE_RETURN_S)
        self._wake_at(return_at_s, now_s)
        if return_at_s <= now_s:
            self.generator_displaced = False
            self._want(generator.name, Priority.BACKGROUND, now_s)

    def _wake_at(self, moment_s: float, now_s: float) -> None:
        """Asks for a Tick at that moment, if it is still ahead."""
        if moment_s > now_s:
            self.wake_at_s = min(self.wake_at_s, moment_s)
