"""The seat: takes an event and the time, and says what to do.

One task has the seat at a time, and none while a model loads. `beside.py` has the exceptions.
"""

import math
from collections.abc import Iterator
from itertools import count

from scheduler.core import events, forecast, ordering, runaways
from scheduler.core.actions import Action, Fail, Pause, Reason, Start, Unload, Why
from scheduler.core.linger import Linger
from scheduler.core.models import Model, ModelState
from scheduler.core.open_tasks import OpenTasks
from scheduler.core.ordering import Turn
from scheduler.core.policy import Policy
from scheduler.core.pressure import Stage
from scheduler.core.queue import TaskState
from scheduler.core.residency import Residency
from scheduler.core.tasks import Priority, Task
from scheduler.core.waiting import Waiting
from scheduler.core.watch import ModelWatch
from scheduler.errors import HotseatError

# Waiting for as long as a switch there and back takes costs at most twice the best possible choice.
ROUND_TRIP_IN_SWITCHES = 2
SHORTEST_IDLE_RETURN_S = 5


class Seat:
    """Decides which task computes, and which model loads or unloads."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.residency = Residency(policy)
        self.models, self._admission = self.residency.models, self.residency.admission
        self.tasks = OpenTasks(self.residency)
        self._queue, self._beside = self.tasks.queue, self.tasks.beside
        self.waiting = Waiting(policy, self.tasks, self.residency)
        self._watch = ModelWatch(self.residency)
        self.wake_at_s = math.inf  # send a Tick then
        self._switching_to: str | None = None  # a switch, once begun, serves a task of this model
        self._linger = Linger()
        self.generator_displaced = False
        self._load_only_ids = count(-1, -1)

    def handle(self, event: events.Event, now_s: float) -> list[Action]:
        self.wake_at_s, self.waiting.lingers_until_s = math.inf, None
        actions = [
            *self._record(event, now_s),
            *self._end_stalls(now_s),
            *self._release(now_s),
            *self._advance_beside(now_s),
            *self._advance(now_s),
            *self._advance_beside(now_s),  # a rival for its memory may have just been refused
            *self.waiting.news(now_s),
        ]
        for _, since_s in runaways.last_progress(self.models, self.tasks.computing):
            self._wake_at(since_s + self.policy.stall_s, now_s)
        return actions

    def why_refused(self, task: Task, now_s: float) -> Why | None:
        """Why a task would be refused on arrival."""
        model = self.models[task.model]
        if (why := self._admission.why_too_large(model)) or task.deadline_at_s == math.inf:
            return why
        if self._beside.takes(model):
            return forecast.why_too_late(task, [], None, self.residency, now_s)
        lanes = self.waiting.lanes_for_seat()
        return forecast.why_too_late(task, lanes, self.tasks.seated, self.residency, now_s)

    def _record(self, event: events.Event, now_s: float) -> Iterator[Action]:
        match event:
            case events.Prepared():
                self.residency.prepared(event, now_s)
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
                for known in self.models.values():
                    known.trials.cancelled(task_id, now_s)
                yield from self.tasks.cancel(task_id)
            case events.Progressed(task_id, usage) if running := self.tasks.running(task_id):
                running.progressed_s, running.usage = now_s, usage
                self._watch.progressed(self.models[running.task.model], running, now_s)
            case events.Paused(task_id) if running := self.tasks.running(task_id):
                if not running.cancelled:  # if it was, a Finished follows
                    self.tasks.vacate(running, now_s)
                    running.paused_at_s = now_s
                    self._queue.add(running)
            case events.Finished(task_id) if running := self.tasks.running(task_id):
                name = running.task.model
                if running is self.tasks.seated:
                    self._linger.served(running, now_s, more_wait=bool(self._queue.lanes(name)))
                self.tasks.vacate(running, now_s)
                self.models[name].trials.finished(running.task, now_s)
                yield from self._watch.served(self.models[name], running.usage, now_s)
            case events.Loaded(model, seconds, facts):
                self.models[model].facts = facts or self.models[model].facts
                self.residency.loaded(self.models[model], seconds, now_s)
            case events.LoadFailed(name, error) if self._state(name) is ModelState.LOADING:
                self.residency.gone(self.models[name], now_s)
                yield from self.tasks.fail_waiting(name, Why(Reason.LOAD_FAILED), error)
            case events.Unloaded(name, seconds) if self._state(name) is ModelState.UNLOADING:
                self.models[name].costs = self.models[name].costs.after_unload(seconds)
                self.residency.gone(self.models[name], now_s)
            case events.Unloaded(name) if self._state(name) is ModelState.RESIDENT:  # at last
                yield from self._lose(name, None, now_s)
            case events.UnloadFailed(name, error) if self._state(name) is ModelState.UNLOADING:
                yield from self._fail_unload(self.models[name], error, now_s)
            case events.LoadedOutside():
                self.residency.loaded_outside(event, now_s)
            case events.Lost(name, error) if self._state(name) is ModelState.RESIDENT:
                yield from self._lose(name, error, now_s)
            case events.Sampled(sample):
                for action in self._watch.sampled(sample, self.tasks.seated, now_s):
                    if isinstance(action, Unload):
                        yield from self.tasks.fail_started(action.model, action.why)
                    yield action

    def _state(self, name: str) -> ModelState:
        return self.models[name].state

    def _admit(self, task: Task, now_s: float) -> Iterator[Action]:
        why, trials = self.why_refused(task, now_s), self.models[task.model].trials
        is_late = why is not None and why.reason is Reason.DEADLINE
        if task.job == trials.job or (is_late and self._may_try(task, now_s)):
            trials.add(task)
            why = None if is_late else why
        self._linger.arrived(task, now_s, refused=why is not None)
        if why is None:
            self.residency.holder(task.model).stay.dismissed_within_s = math.inf
            self._queue.add(TaskState(task, now_s))
            return
        yield Fail(task, why)
        if is_late:
            trials.refused(task)
            self._want(task.model, task.priority, now_s)

    def _may_try(self, task: Task, now_s: float) -> bool:
        """A trial costs no load, and holds up no other job."""
        model, others = self.models[task.model], [*self.tasks.computing, *self._queue.heads()]
        is_alone = all(one.task.job == task.job for one in others)
        return model.state is ModelState.RESIDENT and is_alone and model.trials.is_due(task, now_s)

    def _want(self, model: str, priority: Priority, now_s: float) -> None:
        if self.models[model].state is ModelState.ABSENT and not self._queue.lanes(model):
            task = Task(next(self._load_only_ids), "", model, priority)
            self._queue.add(TaskState(task, now_s, loads_only=True))

    def _dismiss(self, model: Model, within_s: float, now_s: float) -> Iterator[Action]:
        """It holds through the work that the model already has. A later request undoes it."""
        if model.state is ModelState.LOADING and not (within_s or self._queue.lanes(model.name)):
            yield self.residency.unload(model, Why(Reason.DISMISSED), now_s)
        elif model.state in (ModelState.LOADING, ModelState.RESIDENT):
            model.stay.dismissed_within_s = within_s

    def _lose(self, name: str, error: HotseatError | None, now_s: float) -> Iterator[Action]:
        yield from self.tasks.fail_started(name, Why(Reason.LOST), error)
        self.residency.gone(self.models[name], now_s)

    def _fail_unload(
        self, model: Model, error: HotseatError | None, now_s: float
    ) -> Iterator[Action]:
        why = Why(Reason.UNLOAD_FAILED, stalled_s=now_s - model.active_at_s)
        self.residency.unload_failed(model, now_s)
        if self._switching_to:
            yield from self.tasks.fail_waiting(self._switching_to, why, error)
        self._switching_to = None

    def _end_stalls(self, now_s: float) -> Iterator[Action]:
        limit_s = self.policy.stall_s
        progress = runaways.last_progress(self.models, self.tasks.computing)
        stalled = {one.name: since_s for one, since_s in progress if now_s >= since_s + limit_s}
        for name, since_s in stalled.items():
            model = self.models[name]
            why = Why(Reason.STALLED, stalled_s=now_s - since_s, limit_s=limit_s)
            if model.state is ModelState.UNLOADING:
                yield from self._fail_unload(model, None, now_s)
                continue
            if model.state is ModelState.LOADING:
                yield from self.tasks.fail_waiting(model.name, why)
            yield from self.tasks.fail_started(model.name, why)
            yield self.residency.unload(model, why, now_s)

    def _release(self, now_s: float) -> Iterator[Action]:
        claims = [self.waiting.claim(lane, now_s) for lane in self._queue.lanes()]
        awaited = {
            self.residency.holder(claim.lane.model).name for claim in claims if claim.held is None
        }
        if not any(claim.lane.model == self._switching_to for claim in claims):
            self._switching_to = None
        in_use = {entry.task.model for entry in (*self._queue.paused(), *self.tasks.computing)}
        if self._switching_to and self.models[self._switching_to].stay.must_leave is None:
            in_use.add(self._switching_to)
        yield from self.residency.releases(in_use, awaited, now_s)
        for model in self.residency.residents:
            self._wake_at(self.residency.release_at_s(model), now_s)

    def _advance_beside(self, now_s: float) -> Iterator[Action]:
        for lanes in self._beside.lanes_by_process():
            while claims := [self.waiting.claim(lane, now_s) for lane in lanes if lane.entries]:
                for claim in claims:
                    self._wake_at(claim.latest_start_s, now_s)
                if (turn := ordering.next_turn(claims, now_s)) is None:
                    break
                entry, why = turn.claim.lane.head, Why(Reason.BESIDE)
                if self._beside.is_occupied(
                    model := self.models[entry.task.model], self.tasks.seated
                ):
                    break
                if self.residency.can_take_over(model):
                    yield self.residency.take_over(model, why, now_s)
                if refused := self._why_cannot_start(entry, model, now_s):
                    yield from self.tasks.fail([entry], refused)
                elif model.state is ModelState.RESIDENT:
                    yield from self._start(entry, why, now_s, beside=True)
                elif self._beside.takes(model):  # another may have just taken its place
                    yield self.residency.load(model, why, now_s, beside=True)
                else:
                    break

    def _advance(self, now_s: float) -> Iterator[Action]:
        while self.residency.changing is None:
            if self.tasks.seated:
                yield from self._pause(self.tasks.seated, now_s)
                return
            turn = self._next_turn(now_s)
            if turn is None:
                self._return_generator(now_s)
                if not any(claim.held is None for claim in self.waiting.claims(now_s)):
                    return
                continue
            entry = turn.claim.lane.head
            model = self.models[entry.task.model]
            if self._beside.holds_up(model):
                return
            if self.residency.can_take_over(model):
                yield self.residency.take_over(model, turn.why, now_s)
            if why := self._why_cannot_start(entry, model, now_s):
                yield from self.tasks.fail([entry], why)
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
        self._queue.remove(entry.task.id)
        if entry.loads_only:
            self._linger.last = entry
            return
        entry.start(now_s)
        entry.reached_bound |= why.reason is Reason.BOUND_REACHED
        if beside:
            self._beside.running[entry.task.id] = entry
        else:
            self.tasks.seated = entry
        yield Start(entry.task, why)

    def _pause(self, running: TaskState, now_s: float) -> Iterator[Action]:
        if running.interrupted or not self.models[running.task.model].facts.can_pause:
            return
        if ordering.should_pause(running, self.waiting.claims(now_s), self.policy, now_s):
            running.interrupted = True
            yield Pause(running.task, Why(Reason.URGENT))

    def _next_turn(self, now_s: float) -> Turn | None:
        claims = self.waiting.claims(now_s)
        for claim in claims:
            self._wake_at(claim.latest_start_s, now_s)
            if thrashed := self.models[claim.lane.model].thrashed:
                self._wake_at(thrashed.retry_at_s, now_s)
        committed = [claim for claim in claims if claim.lane.model == self._switching_to]
        if committed and not self._admission.why_would_thrash(
            self.models[committed[0].lane.model], now_s
        ):
            first = min(committed, key=ordering.place_in_line)
            turn = ordering.next_turn(committed, now_s)
            if turn and turn.why.reason is not Reason.RESIDENT:
                return turn
            claim = turn.claim if turn else first  # the model is resident because of this task
            waited_s = now_s - claim.lane.head.arrived_s
            return Turn(claim, Why(Reason.FIRST_IN_LINE, waited_s=waited_s))
        return ordering.turn_around_pauses(claims, self.policy, now_s)

    def _why_cannot_start(self, entry: TaskState, model: Model, now_s: float) -> Why | None:
        if model.state is ModelState.RESIDENT:
            goes_on = entry.started or entry.task.job == model.trials.job
            return None if goes_on else forecast.why_too_late_to_start(entry.task, model, now_s)
        too_large = self._admission.why_too_large(model)
        return too_large or self._admission.why_must_wait(model, now_s)

    def _should_linger(self, turn: Turn, model: Model, now_s: float) -> bool:
        last = self._linger.last
        if last is None or self._switching_to or turn.why.reason is not Reason.FIRST_IN_LINE:
            return False
        idle = self.models[last.task.model]
        if idle.state is not ModelState.RESIDENT or not self.residency.eviction(model):
            return False
        if idle.stay.dismissed_within_s < math.inf:
            return False
        round_trip_s = turn.claim.switch_s + idle.costs.expected_load_s
        wait_s = self._linger.wait_s(turn.claim.lane.priority, round_trip_s, len(self._queue))
        until_s = min(idle.active_at_s + wait_s, turn.claim.deadline_start_s)
        self._wake_at(until_s, now_s)
        self.waiting.lingers_until_s = until_s if now_s < until_s else None
        return now_s < until_s

    def _switch(self, model: Model, turn: Turn, now_s: float) -> Action:
        self._switching_to = model.name
        why = Why(Reason.WANTED) if turn.claim.lane.head.loads_only else turn.why
        action = self.residency.step_towards(model, why, now_s)
        if action.model == self.policy.generator:
            served = self.models[action.model].stay.served
            self.generator_displaced = isinstance(action, Unload) and served
        return action

    def _return_generator(self, now_s: float) -> None:
        """Undo a switch once the seat has gone quiet, unless the last return was for nothing."""
        if not self.generator_displaced or self.residency.gauge.stage is Stage.HOLD:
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
