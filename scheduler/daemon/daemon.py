"""Puts the daemon's parts together, and does its housekeeping."""

import asyncio
import logging
from contextlib import suppress

from scheduler.daemon.chores import Chores
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.intake import Desk
from scheduler.daemon.judgments.audits import Auditor
from scheduler.daemon.observe.metrics import Metrics
from scheduler.daemon.observe.profiling import Profiler
from scheduler.daemon.patience import RETRY_EVERY_S
from scheduler.daemon.storage.history import History
from scheduler.daemon.storage.jobstore import JobStore
from scheduler.engines.table import Fleet
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sensor import Sensor
from scheduler.settings import Settings
from scheduler.units import size

log = logging.getLogger(__name__)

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
        self._chores = Chores(self.dispatcher.sample)

    def start(self) -> None:
        self._engines.start()
        self._preparing = [asyncio.create_task(self._prepare(name)) for name in self.desk.engines]
        self._chores.add(self.flush, FLUSH_EVERY_S)
        self._chores.add(self._prune, PRUNE_EVERY_S)
        if self.desk.settings.audits.enabled:
            self._chores.add(self.auditor.begin_if_idle, AUDIT_EVERY_S)
        self._chores.start()

    async def stop_work(self) -> None:
        for preparing in self._preparing:
            preparing.cancel()
        await self.desk.close()
        await self.dispatcher.close()

    async def close(self) -> None:
        self._chores.pause()
        await self.flush()
        self._chores.close()
        self.history.close()
        self.store.close()

    async def flush(self) -> None:
        models, prepared = self.dispatcher.seat.models, self.desk.weights.items()
        await self.history.flush(
            {(name, one.identity): models[name].costs for name, one in prepared}
        )

    async def _prune(self) -> None:
        await asyncio.to_thread(self._engines.tidy)
        with suppress(HotseatError):  # the store reports it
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
                await asyncio.sleep(RETRY_EVERY_S)
        finally:
            telling.cancel()

    async def _log_download(self, model: str) -> None:
        while True:
            await asyncio.sleep(FLUSH_EVERY_S)
            if download := self.desk.engines[model].status().get("download"):
                done, total = size(download["done_bytes"]), size(download["total_bytes"])
                log.info("downloading %s: %s of %s", model, done, total)
