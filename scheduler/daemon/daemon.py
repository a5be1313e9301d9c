"""Puts the daemon's parts together, and does its housekeeping."""

import asyncio
import logging
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from scheduler.daemon.desk import Desk
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.history import History
from scheduler.daemon.jobstore import JobStore
from scheduler.engines.protocol import Engines
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sensor import Sensor
from scheduler.settings import Settings
from scheduler.units import size

log = logging.getLogger(__name__)

SAMPLE_EVERY_S = 0.5
FLUSH_EVERY_S = 5
PRUNE_EVERY_S = 600


class Daemon:
    def __init__(self, settings: Settings, engines: Engines, sensor: Sensor) -> None:
        self._engines = engines
        self.history = History(settings.state_dir)
        self.store = JobStore(settings.state_dir)
        self.dispatcher = Dispatcher(settings.policy(), engines, sensor, self.history)
        self.desk = Desk(settings, engines, self.dispatcher, self.history)
        self._preparing: list[asyncio.Task[None]] = []
        # With a grace time, one stall of the loop would drop a chore for good.
        self._chores = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})

    def start(self) -> None:
        self.dispatcher.sample()
        self._engines.keep_spare(True)
        self._preparing = [asyncio.create_task(self._prepare(name)) for name in self.desk.engines]
        self._chores.add_job(self._sample, "interval", seconds=SAMPLE_EVERY_S)
        self._chores.add_job(self.flush, "interval", seconds=FLUSH_EVERY_S)
        self._chores.add_job(
            self._prune, "interval", seconds=PRUNE_EVERY_S, next_run_time=datetime.now(UTC)
        )
        self._chores.start()

    async def stop_work(self) -> None:
        await self.desk.close()
        await asyncio.gather(*self._preparing)
        await self.dispatcher.close()

    async def close(self) -> None:
        self._chores.pause()
        await self.flush()
        self._chores.shutdown(wait=False)
        self.history.close()
        self.store.close()

    async def flush(self) -> None:
        models, identities = self.dispatcher.seat.models, self.desk.identities
        await self.history.flush({key: models[key[0]].costs for key in identities.items()})

    async def _sample(self) -> None:
        self.dispatcher.sample()

    async def _prune(self) -> None:
        await asyncio.to_thread(self._engines.tidy)
        await self.store.prune(self.desk.settings.limits.keep_results)

    async def _prepare(self, model: str) -> None:
        preparing = asyncio.create_task(self.desk.prepare(model))
        while not (await asyncio.wait([preparing], timeout=FLUSH_EVERY_S))[0]:
            if download := self.desk.engines[model].status().get("download"):
                done, total = size(download["done_bytes"]), size(download["total_bytes"])
                log.info("downloading %s: %s of %s", model, done, total)
        try:
            await preparing
        except HotseatError as error:
            if error.fault is not Fault.SHUTTING_DOWN:
                log.error("%s", error)
