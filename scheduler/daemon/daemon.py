"""Puts the daemon's parts together, and does its housekeeping."""

import asyncio
import logging
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from scheduler.daemon.audits import Auditor
from scheduler.daemon.desk import Desk
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.history import History
from scheduler.daemon.jobstore import JobStore
from scheduler.daemon.metrics import Metrics
from scheduler.daemon.profiling import Profiler
from scheduler.engines.fleet import Fleet
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sensor import Sensor
from scheduler.settings import Settings
from scheduler.units import size

log = logging.getLogger(__name__)

SAMPLE_EVERY_S = 0.5
AUDIT_EVERY_S = 1
FLUSH_EVERY_S = 5
PRUNE_EVERY_S = 600


class Daemon:
    def __init__(self, settings: Settings, engines: Fleet, sensor: Sensor) -> None:
        self._engines = engines
        self.history = History(settings.state_dir)
        self.store = JobStore(settings.state_dir)
        self.dispatcher = Dispatcher(settings.policy(), engines, sensor, self.history)
        self.desk = Desk(settings, engines, self.dispatcher, self.history)
        self.auditor = Auditor(self.desk)
        self.metrics = Metrics(self.desk)
        self.profiler = Profiler(self.desk)
        self.history.observers += [self.metrics.observe, self.profiler.observe]
        self._preparing: list[asyncio.Task[None]] = []
        # With a grace time, one stall of the loop would drop a chore for good.
        self._chores = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})

    def start(self) -> None:
        self.dispatcher.sample()
        self._engines.start()
        self._preparing = [asyncio.create_task(self._prepare(name)) for name in self.desk.engines]
        self._chores.add_job(self._sample, "interval", seconds=SAMPLE_EVERY_S)
        self._chores.add_job(self.flush, "interval", seconds=FLUSH_EVERY_S)
        self._chores.add_job(
            self._prune, "interval", seconds=PRUNE_EVERY_S, next_run_time=datetime.now(UTC)
        )
        if self.desk.settings.audits.enabled:
            self._chores.add_job(self.auditor.begin_if_idle, "interval", seconds=AUDIT_EVERY_S)
        self._chores.start()

    async def stop_work(self) -> None:
        for preparing in self._preparing:
            preparing.cancel()
        await self.desk.close()
        await self.dispatcher.close()

    async def close(self) -> None:
        self._chores.pause()
        await self.flush()
        self._chores.shutdown(wait=False)
        self.history.close()
        self.store.close()

    async def flush(self) -> None:
        models, prepared = self.dispatcher.seat.models, self.desk.weights.items()
        await self.history.flush(
            {(name, one.identity): models[name].costs for name, one in prepared}
        )

    async def _sample(self) -> None:
        self.dispatcher.sample()

    async def _prune(self) -> None:
        await asyncio.to_thread(self._engines.tidy)
        await self.store.prune(self.desk.settings.limits.keep_results)

    async def _prepare(self, model: str) -> None:
        """Ollama may well start after us, and a model in it is adopted only once it is prepared."""
        telling = asyncio.create_task(self._log_download(model))
        try:
            while True:
                try:
                    return await self.desk.prepare(model)
                except HotseatError as error:
                    if error.fault is not Fault.ENGINE_AWAY:
                        return log.error("%s", error)
                await asyncio.sleep(SAMPLE_EVERY_S)
        finally:
            telling.cancel()

    async def _log_download(self, model: str) -> None:
        while True:
            await asyncio.sleep(FLUSH_EVERY_S)
            if download := self.desk.engines[model].status().get("download"):
                done, total = size(download["done_bytes"]), size(download["total_bytes"])
                log.info("downloading %s: %s of %s", model, done, total)
