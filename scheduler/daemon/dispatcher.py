"""Owns the core, feeds it events, and carries out its actions on the engines."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from scheduler.core import actions, events
from scheduler.core.actions import Reason
from scheduler.core.costs import Costs
from scheduler.core.policy import Policy
from scheduler.core.seat import Seat
from scheduler.daemon.clock import now_s
from scheduler.daemon.jobs import Ticket
from scheduler.daemon.outside import Bypasses
from scheduler.daemon.refusals import refusal
from scheduler.daemon.storage.history import History
from scheduler.engines.protocol import Engine, Weights
from scheduler.engines.table import Fleet
from scheduler.engines.work import Call, CallEvent, Done, Outcome, Step, Warm
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sensor import SENSOR_ERRORS, Sensor

log = logging.getLogger(__name__)

OLDEST_USEFUL_SAMPLE_S = 1
ROUTINE_STARTS = (Reason.RESIDENT, Reason.FIRST_IN_LINE)
ENGINES_OWN_REASONS = (Reason.LOAD_FAILED, Reason.UNLOAD_FAILED, Reason.LOST)


def described(model: str, engine: Engine, weights: Weights, costs: Costs) -> events.Described:
    settings = engine.settings
    return events.Described(
        model,
        settings.footprint or weights.estimate_bytes,
        costs,
        settings.idle_unload,
        estimate_is_final=settings.footprint is not None,
        can_pause=engine.traits.can_pause and weights.kind is events.ModelKind.GENERATES,
        working_bytes=weights.working_bytes,
        kind=weights.kind,
        fills_a_cache=weights.fills_a_cache,
    )


async def _nothing_to_compute() -> AsyncIterator[CallEvent]:
    yield Done("stop")


class Dispatcher:
    def __init__(self, policy: Policy, engines: Fleet, sensor: Sensor, history: History) -> None:
        self.seat = Seat(policy)
        self.loads = 0
        self.sensor_error: str | None = None
        self.warnings: dict[str, actions.Why] = {}  # the latest about each model
        self.bypasses = Bypasses(self.seat, engines, history)
        self._engines = engines
        self._sensor = sensor
        self._history = history
        self._tickets: dict[int, Ticket] = {}
        self._loading: dict[str, asyncio.Task[None]] = {}
        self._engine_error: HotseatError | None = None
        self._switch_began_s: float | None = None
        self._sampled_s = -math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at_s = math.inf
        self._chores: set[asyncio.Task[None]] = set()
        self._closed = False

    def submit(self, ticket: Ticket) -> None:
        """The ticket's result ends it: whoever sets or cancels that early also ends its task."""
        if now_s() - self._sampled_s > OLDEST_USEFUL_SAMPLE_S:
            self.sample()
        task = ticket.task
        self._tickets[task.id] = ticket
        ticket.result.add_done_callback(lambda _: self.withdraw(ticket))
        self._history.arrival(task)
        self.tell(events.Arrived(task))

    def withdraw(self, ticket: Ticket) -> None:
        if self._tickets.pop(ticket.task.id, None):
            self.tell(events.Cancelled(ticket.task.id))

    def describe(self, event: events.Described) -> None:
        self.tell(event)
        self.sample(adopting=event.model)

    def sample(self, adopting: str | None = None) -> None:
        found = ((name, engine.footprint()) for name, engine in self._engines.by_model.items())
        footprints = {name: held for name, held in found if held}
        strangers = self._engines.strangers()
        self._sampled_s, sample = now_s(), None
        try:
            sample = replace(self._sensor.sample(footprints, now_s()), strangers=strangers)
            self.sensor_error = None
        except SENSOR_ERRORS as error:
            if self.sensor_error is None:
                log.warning("memory sensor failed, so one model is kept at a time: %r", error)
            self.sensor_error = repr(error)
        for event in (events.Sampled(sample), *self.bypasses.find(footprints, strangers, adopting)):
            self.tell(event)
        if sample:
            self._history.sample(sample, self.seat.residency.gauge.stage)

    def tell(self, event: events.Event) -> None:
        if self._closed:
            return
        for action in self.seat.handle(event, now_s()):
            self._history.action(action)
            self._carry_out(action)
        # A timer that comes too early costs one Tick, which is less than moving it every time.
        if self.seat.wake_at_s < self._timer_at_s:
            if self._timer:
                self._timer.cancel()
            self._timer_at_s = self.seat.wake_at_s
            self._timer = asyncio.get_running_loop().call_later(
                self._timer_at_s - now_s(), self._tick
            )

    async def close(self) -> None:
        self._closed = True
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        await self._engines.close()

    def _tick(self) -> None:
        self._timer_at_s = math.inf
        self.tell(events.Tick())

    def _carry_out(self, action: actions.Action) -> None:
        engines = self._engines.by_model
        match action:
            case actions.Start(task, why):
                if why.reason not in ROUTINE_STARTS:
                    log.info("starting job %s on %s: %s", task.job, task.model, why)
                self._start(self._tickets[task.id])
            case actions.Pause(task, why):
                log.info("pausing job %s on %s: %s", task.job, task.model, why)
                engines[task.model].pause(task.id)
            case actions.Stop(task, why):
                log.info("stopping job %s on %s: %s", task.job, task.model, why)
                engines[task.model].stop(task.id)
            case actions.Fail(task, why) if ticket := self._tickets.get(task.id):
                log.info("failing job %s on %s: %s", task.job, task.model, why)
                own_error = why.reason in ENGINES_OWN_REASONS and self._engine_error
                self._settle(ticket, own_error or refusal(task.model, why))
            case actions.Load(model, why):
                log.info("loading %s: %s", model, why)
                self._loading[model] = self._spawn(self._load(model))
            case actions.Unload(model, why):
                log.info("unloading %s: %s", model, why)
                self._spawn(self._unload(model))
            case actions.KeepSpare(keep, why):
                log.info("memory: %s", why)
                self._engines.keep_spare(keep)
            case actions.Warn(model, why):
                log.warning("%s is a runaway, and will be recycled: %s", model, why)
                self.warnings[model] = why

    def _spawn(self, chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    def _start(self, ticket: Ticket) -> None:
        task, job = ticket.task, ticket.job
        engine = self._engines.by_model[task.model]
        ticket.running_since_s = now_s()
        if ticket.started:
            engine.resume(task.id)
            return
        ticket.started = True
        job.unstarted[task.model] -= 1
        call = Call(task.id, job.id, ticket.work, more_follow=job.unstarted[task.model] > 0)
        running = _nothing_to_compute() if isinstance(ticket.work, Warm) else engine.run(call)
        self._spawn(self._follow(ticket, running))

    async def _follow(self, ticket: Ticket, call: AsyncIterator[CallEvent]) -> None:
        task_id = ticket.task.id
        outcome: Outcome | HotseatError = HotseatError(Fault.INTERNAL, "The engine gave no answer.")
        try:
            async for event in call:
                if isinstance(event, Step):
                    ticket.usage = event.usage
                    self.tell(events.Progressed(task_id, event.usage))
                    if ticket.on_step:
                        ticket.on_step(event)
                elif isinstance(event, Done):
                    outcome = event.outcome
                else:
                    self._stop_clock(ticket)
                    self.tell(events.Paused(task_id))
        except HotseatError as error:
            outcome = error
        finally:
            self._stop_clock(ticket)
            ticket.job.usage += ticket.usage
            self._history.finish(ticket.task, ticket.usage)
            self._settle(ticket, outcome)
            first = not self.seat.models[ticket.task.model].stay.served
            if first:  # it may be evicted at once, before the sampler has seen its footprint
                self.sample()
            # Callers hear first, so that identical reads are withdrawn before the next starts.
            await asyncio.sleep(0)
            self.tell(events.Finished(task_id))

    @staticmethod
    def _stop_clock(ticket: Ticket) -> None:
        if ticket.running_since_s is not None:
            ticket.job.run_s += now_s() - ticket.running_since_s
            ticket.running_since_s = None

    def _settle(self, ticket: Ticket, outcome: Outcome | HotseatError) -> None:
        self._tickets.pop(ticket.task.id, None)
        ticket.settle(outcome)

    async def _load(self, model: str) -> None:
        engine = self._engines.by_model[model]
        began_s, self._switch_began_s = self._switch_began_s or now_s(), None
        try:
            seconds = await engine.load(on_lost=partial(self._lose, model))
        except HotseatError as error:
            with suppress(HotseatError):
                await engine.unload()
            log.warning("loading %s failed: %s", model, error.fault)
            self._engine_error = error
            self.tell(events.LoadFailed(model, lasting=error.fault is not Fault.WORKER_DIED))
            return
        self.loads += 1
        self._history.event("loaded", model=model, seconds=seconds)
        waiting = [ticket for ticket in self._tickets.values() if ticket.task.model == model]
        for job, since_s in {ticket.job: ticket.arrived_s for ticket in waiting}.items():
            job.load_s += now_s() - max(began_s, since_s)
        self.tell(events.Loaded(model, seconds))

    async def _unload(self, model: str) -> None:
        began_s = now_s()
        if loading := self._loading.pop(model, None):
            loading.cancel()
        try:
            await self._engines.by_model[model].unload()
        except HotseatError as error:
            log.warning("%s", error)
            self._engine_error = error
            self.tell(events.UnloadFailed(model))
            return
        seconds = now_s() - began_s
        self._history.event("unloaded", model=model, seconds=seconds)
        self.sample()  # the next load is decided on the room that there is now
        self.tell(events.Unloaded(model, seconds))
        self._switch_began_s = began_s if self.seat.residency.changing else None

    def _lose(self, model: str, error: HotseatError) -> None:
        self._engine_error = error
        log.warning("the worker of %s died", model)
        self._history.event("lost", model=model)
        self.tell(events.Lost(model))
