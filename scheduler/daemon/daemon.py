"""Puts the daemon's parts together, and starts and stops them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict

from scheduler.aliases import Json
from scheduler.daemon.catalog import ModelCatalog
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.generations import Generations
from scheduler.daemon.intake import Intake
from scheduler.daemon.judgments.answering import Judgments
from scheduler.daemon.judgments.audits import Auditor
from scheduler.daemon.judgments.lasting.attempts import MakeReply
from scheduler.daemon.judgments.lasting.service import LastingJobs
from scheduler.daemon.judgments.rules import RuleFinder
from scheduler.daemon.observe.metrics import Metrics
from scheduler.daemon.observe.profiling import Profiler
from scheduler.daemon.observe.status import status
from scheduler.daemon.storage.history import History
from scheduler.daemon.storage.jobstore import JobStore
from scheduler.daemon.storage.lessons import LessonStore
from scheduler.engines.engine_set import EngineSet
from scheduler.errors import HotseatError
from scheduler.memory.sensor import Sensor
from scheduler.settings import Settings

log = logging.getLogger(__name__)

SAMPLE_EVERY_S = 0.5
AUDIT_EVERY_S = 1
FLUSH_EVERY_S = 5
PRUNE_EVERY_S = 600


class Daemon:
    """Builds each part and hands it the others that it needs. Only routes are given the whole."""

    def __init__(self, settings: Settings, sensor: Sensor, make_reply: MakeReply) -> None:
        """`make_reply` gives a lasting job's result the form in which it is stored."""
        self.settings, policy = settings, settings.policy()
        self.engines = engines = EngineSet(settings, sensor, settings.limits.stall)
        self.history = history = History(settings.state_dir)
        self.job_store = JobStore(settings.state_dir)
        self.lessons = LessonStore(settings.state_dir)
        self.catalog = catalog = ModelCatalog(engines, settings)
        self.dispatcher = dispatcher = Dispatcher(policy, catalog, engines, sensor, history)
        self.intake = intake = Intake(settings, dispatcher, history)
        self.generations = Generations(catalog, intake, dispatcher)
        self.rules = RuleFinder(settings, catalog, self.lessons)
        self.judgments = judgments = Judgments(catalog, self.rules, intake, dispatcher, history)
        self.lasting = LastingJobs(
            self.job_store, judgments, make_reply, settings.limits.wait_for_model
        )
        self.auditor = Auditor(settings.audits, judgments, intake, dispatcher, history)
        self.metrics = Metrics(dispatcher.view, settings.models)
        self.profiler = Profiler(settings, catalog, intake, dispatcher, judgments)
        history.observers += [self.metrics.observe, self.profiler.observe, self.lasting.observe]
        self._preparing: list[asyncio.Task[None]] = []
        self._periodic: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self.engines.start()
        periods = {
            self._sample: SAMPLE_EVERY_S,
            self.flush: FLUSH_EVERY_S,
            self._prune: PRUNE_EVERY_S,
        }
        if self.settings.audits.enabled:
            periods[self.auditor.begin_if_idle] = AUDIT_EVERY_S
        self._periodic = [asyncio.create_task(_repeat(*period)) for period in periods.items()]
        preparing = map(self.catalog.prepare_at_start, self.catalog.records.values())
        self._preparing = list(
            map(asyncio.create_task, [*preparing, self.catalog.adopt_left_loaded()])
        )
        self.lasting.start()

    async def stop_work(self) -> None:
        await self.lasting.stop()
        for preparing in self._preparing:
            preparing.cancel()
        self.catalog.close()
        await self.intake.close()
        await self.dispatcher.close()
        await self.engines.close()

    async def close(self) -> None:
        for periodic in self._periodic:
            periodic.cancel()
        await self.flush()
        self.history.close()
        self.job_store.close()

    def status(self) -> Json:
        foreign = {name: asdict(held) for name, held in self.engines.foreign_models().items()}
        outside = {"strangers": foreign, "bypasses": self.dispatcher.outside.recent_loads()}
        lessons = self.lessons.by_name.items()
        return status(self.settings, self.catalog, self.dispatcher) | {
            "ollama": self.engines.ollama and self.engines.ollama.status() | outside,
            "stale_lessons": [name for name, lesson in lessons if self.rules.stale_for(lesson)],
            "history_error": self.history.error,
            "audits": self.auditor.status(),
            "lasting_jobs": self.lasting.status(),
            "jobs_error": self.job_store.error,
        }

    async def flush(self) -> None:
        costs = {
            (name, record.facts.identity): self.dispatcher.view.model(name).costs
            for name, record in self.catalog.records.items()
            if record.facts
        }
        await self.history.flush(costs)

    async def _sample(self) -> None:
        self.dispatcher.sample()

    async def _prune(self) -> None:
        await asyncio.to_thread(self.engines.snapshots.prune)
        with suppress(HotseatError):  # the store reports it
            await self.job_store.prune(self.settings.limits.keep_results)


async def _repeat(work: Callable[[], Awaitable[None]], every_s: float) -> None:
    """On the event loop's clock, which a jump of the wall clock does not move."""
    while True:
        try:
            await work()
        except Exception:
            log.exception("%s failed", work.__name__)
        await asyncio.sleep(every_s)
