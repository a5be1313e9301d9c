"""The only holder of the seat: feeds it events, and carries out its actions on the engines."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from scheduler.core import actions, events
from scheduler.core.actions import Reason
from scheduler.core.costs import Costs
from scheduler.core.models import ModelFacts, ModelState
from scheduler.core.policy import Policy
from scheduler.core.seat import Seat
from scheduler.core.tasks import Priority, Task
from scheduler.core.view import SeatView
from scheduler.daemon.catalog import ModelCatalog
from scheduler.daemon.clock import now_s
from scheduler.daemon.jobs import Job, OpenTask
from scheduler.daemon.outside import OutsideChanges
from scheduler.daemon.refusals import refusal
from scheduler.daemon.storage.history import History
from scheduler.engines.engine_set import EngineSet
from scheduler.engines.work import Call, CallEvent, Done, LoadOnly, Order, Outcome, Read, Step
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import SENSOR_ERRORS, Sensor

log = logging.getLogger(__name__)

OLDEST_USEFUL_SAMPLE_S = 1
# Each event takes processor time from the model, and a relayed stream has a piece for each token.
PIECES_TOLD_EVERY_S = 0.2
ROUTINE_STARTS = (Reason.RESIDENT, Reason.FIRST_IN_LINE, Reason.BESIDE)


async def _nothing_to_compute() -> AsyncIterator[CallEvent]:
    yield Done("stop")


class Dispatcher:
    """Holds the seat and every open task. Other code reads the seat through `view`."""

    def __init__(
        self,
        policy: Policy,
        catalog: ModelCatalog,
        engines: EngineSet,
        sensor: Sensor,
        history: History,
    ) -> None:
        self._seat = Seat(policy)
        self.view = SeatView(self._seat, now_s)
        self.outside = OutsideChanges(catalog, self.view, history)
        self.loads = 0
        self.sensor_error: str | None = None
        self._records, self._engines = catalog.records, engines
        self._sensor, self._history = sensor, history
        self._open: dict[str, dict[int, OpenTask]] = {}  # by job, and then by task
        self._loading: dict[str, asyncio.Task[None]] = {}
        self._switch_began_s: float | None = None
        self._sampled_s = -math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at_s = math.inf
        self._background: set[asyncio.Task[None]] = set()
        self._closed = False
        catalog.on_prepared = self._add_model

    def submit(self, tasks: Sequence[OpenTask]) -> None:
        if now_s() - self._sampled_s > OLDEST_USEFUL_SAMPLE_S:
            self.sample()
        for one in tasks:  # all of them first, so that the first call knows that more follow
            self._open.setdefault(one.job.id, {})[one.task.id] = one
        for one in tasks:
            self._history.arrival(one.task)
            self._tell(events.Arrived(one.task))

    def open_tasks(self, job: Job) -> list[OpenTask]:
        """The newest come first: ending the oldest would give the seat to the next of them."""
        return list(reversed(self._open.get(job.id, {}).values()))

    def end_early(self, task: OpenTask, outcome: Outcome | HotseatError) -> None:
        if self._end(task.task, outcome):
            self._tell(events.Cancelled(task.task.id))

    def load_soon(self, model: str, priority: Priority) -> None:
        self._tell(events.Wanted(model, priority))

    def dismiss(self, model: str, within_s: float) -> None:
        """The model leaves, unless it is used again within that time."""
        if self.view.state(model):
            self._tell(events.Dismissed(model, within_s))

    def keep(self, model: str, for_s: float) -> None:
        self._tell(events.Kept(model, for_s))

    def set_costs(self, model: str, costs: Costs) -> None:
        self._tell(events.Profiled(model, costs))

    def sample(self, just_prepared: str | None = None) -> None:
        """Tells the core the state of memory."""
        footprints, foreign = self._footprints(), self._engines.foreign_models()
        self._sampled_s, sample = now_s(), None
        try:
            sample = self._sensor.sample(footprints, now_s(), foreign)
            self.sensor_error = None
        except SENSOR_ERRORS as error:
            if self.sensor_error is None:
                log.warning("memory sensor failed, so one model is kept at a time: %r", error)
            self.sensor_error = repr(error)
        for event in (
            events.Sampled(sample),
            *self.outside.find(footprints, foreign, just_prepared),
        ):
            self._tell(event)
        if sample:
            self._history.sample(sample, self._seat.residency.gauge.stage)

    async def close(self) -> None:
        self._closed = True
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    def _footprints(self) -> dict[str, Footprint]:
        """A process that twins share counts once, for the one that the core has in memory."""
        found: dict[str, tuple[str, Footprint]] = {}
        for name, record in self._records.items():
            if held := record.driver.footprint():
                process = (record.facts and record.facts.process_key) or name
                holds = self.view.state(name) not in (None, ModelState.ABSENT)
                if holds or process not in found:
                    found[process] = name, held
        return dict(found.values())

    def _add_model(self, model: str, facts: ModelFacts) -> None:
        if (known := self._seat.models.get(model)) and known.facts.fingerprint != facts.fingerprint:
            self._ask_again(model)
        self._tell(events.Prepared(model, facts, self._history.costs(model, facts.identity)))
        self.sample(just_prepared=model)

    def _ask_again(self, model: str) -> None:
        """A waiting read was made for the old weights: its lesson may not fit the new ones."""
        error = HotseatError(Fault.ENGINE_AWAY, f"The weights of {model} changed while it waited.")
        for one in reversed([one for tasks in self._open.values() for one in tasks.values()]):
            if one.task.model == model and isinstance(one.work, Read) and not one.started:
                self.end_early(one, error)

    def _tell(self, event: events.Event) -> None:
        if self._closed:
            return
        for action in self._seat.handle(event, now_s()):
            self._history.action(action)
            self._carry_out(action)
        # A timer that comes too early costs one Tick, which is less than moving it every time.
        if self._seat.wake_at_s < self._timer_at_s:
            if self._timer:
                self._timer.cancel()
            self._timer_at_s = self._seat.wake_at_s
            self._timer = asyncio.get_running_loop().call_later(
                self._timer_at_s - now_s(), self._tick
            )

    def _tick(self) -> None:
        self._timer_at_s = math.inf
        self._tell(events.Tick())

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.Start(task, why):
                if why.reason not in ROUTINE_STARTS:
                    log.info("starting job %s on %s: %s", task.job, task.model, why)
                self._start(self._open[task.job][task.id])
            case actions.Pause(task, why):
                log.info("pausing job %s on %s: %s", task.job, task.model, why)
                self._records[task.model].driver.order(Order("pause", task.id))
            case actions.Stop(task, why):
                log.info("stopping job %s on %s: %s", task.job, task.model, why)
                self._records[task.model].driver.order(Order("stop", task.id))
            case actions.Fail(task, why, error):
                log.info("failing job %s on %s: %s", task.job, task.model, why)
                self._end(task, error or refusal(task.model, why))
            case actions.Load(model, why):
                log.info("loading %s: %s", model, why)
                self._loading[model] = self._spawn(self._load(model))
            case actions.Unload(model, why):
                log.info("unloading %s: %s", model, why)
                self._spawn(self._unload(model))
            case actions.TakeOver(model, _, twin):
                self._history.event("handed_over", model=twin)
                self._history.event("adopted", model=model, ours=True)
            case actions.KeepSpare(keep, why):
                log.info("memory: %s", why)
                self._engines.keep_spare(keep)
            case actions.Warn(model, why):
                log.warning("%s is a runaway, and will be recycled: %s", model, why)
                self._records[model].last_runaway = why

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    def _end(self, task: Task, outcome: Outcome | HotseatError) -> bool:
        """A task's first outcome stands. False if this is a later one."""
        if (ended := self._open.get(task.job, {}).pop(task.id, None)) is None:
            return False
        if not self._open[task.job]:
            del self._open[task.job]
        ended.end(outcome)
        return True

    def _start(self, starting: OpenTask) -> None:
        task, work = starting.task, starting.work
        driver = self._records[task.model].driver
        starting.running_since_s = now_s()
        if starting.started:
            driver.order(Order("resume", task.id))
            return
        starting.started = True
        others = self._open[task.job].values()
        more_follow = any(one.task.model == task.model and not one.started for one in others)
        call = Call(task.id, task.job, work, more_follow)
        reports = _nothing_to_compute() if isinstance(work, LoadOnly) else driver.run(call)
        self._spawn(self._follow(starting, reports))

    async def _follow(self, running: OpenTask, reports: AsyncIterator[CallEvent]) -> None:
        task, told_s = running.task, now_s()
        outcome: Outcome | HotseatError = HotseatError(Fault.INTERNAL, "The engine gave no answer.")
        try:
            async for event in reports:
                if isinstance(event, Step):
                    running.usage = event.usage
                    if not event.piece or now_s() - told_s > PIECES_TOLD_EVERY_S:
                        told_s = now_s()
                        self._tell(events.Progressed(task.id, event.usage))
                    if running.on_step:
                        running.on_step(event)
                elif isinstance(event, Done):
                    outcome = event.outcome
                else:
                    running.stop_clock()
                    self._tell(events.Paused(task.id))
        except HotseatError as error:
            outcome = error
        finally:
            running.stop_clock()
            running.job.usage += running.usage
            self._history.finish(task, running.usage)
            self._end(task, outcome)  # before the seat is free, so that no identical read starts
            if not self._seat.models[task.model].stay.served:
                self.sample()  # it may be evicted at once, before its footprint has been seen
            self._tell(events.Finished(task.id))

    async def _load(self, model: str) -> None:
        driver = self._records[model].driver
        began_s, self._switch_began_s = self._switch_began_s or now_s(), None
        try:
            seconds = await driver.load(on_lost=partial(self._lose, model))
        except HotseatError as error:
            with suppress(HotseatError):
                await driver.unload()
            log.warning("loading %s failed: %s", model, error.fault)
            self._tell(events.LoadFailed(model, error))
            return
        self.loads += 1
        self._history.event("loaded", model=model, seconds=seconds)
        for tasks in self._open.values():
            if first := next((one for one in tasks.values() if one.task.model == model), None):
                first.job.load_s += now_s() - max(began_s, first.arrived_s)
        if facts := driver.facts_as_loaded():
            self._records[model].facts = facts
        self._tell(events.Loaded(model, seconds, facts))

    async def _unload(self, model: str) -> None:
        began_s = now_s()
        if loading := self._loading.pop(model, None):
            loading.cancel()
        try:
            await self._records[model].driver.unload()
        except HotseatError as error:
            log.warning("%s", error)
            self._tell(events.UnloadFailed(model, error))
            return
        seconds = now_s() - began_s
        self._history.event("unloaded", model=model, seconds=seconds)
        self.sample()  # the next load is decided on the room that there is now
        self._tell(events.Unloaded(model, seconds))
        self._switch_began_s = began_s if self.view.is_switching() else None

    def _lose(self, model: str, error: HotseatError) -> None:
        log.warning("the worker of %s died", model)
        self._history.event("lost", model=model)
        self._tell(events.Lost(model, error))
