"""One record for each model, and the way from a name in a request to a model that can load."""

import asyncio
import difflib
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from scheduler.core import routing
from scheduler.core.actions import Reason, Why
from scheduler.core.models import ModelFacts
from scheduler.core.policy import AUTO_NAMES
from scheduler.daemon.clock import now_s
from scheduler.daemon.estimates import TokenEstimator
from scheduler.daemon.refusals import refusal, stopping
from scheduler.engines.engine_set import EngineSet
from scheduler.engines.protocol import Driver
from scheduler.engines.settings import ollama_name
from scheduler.errors import Fault, HotseatError
from scheduler.places import CHANGED_SETTINGS
from scheduler.retrying import retry
from scheduler.settings import Settings
from scheduler.units import size

log = logging.getLogger(__name__)

ENGINE_RETRY_S = 0.5
LOG_DOWNLOAD_EVERY_S = 5
RECHECK_WITHIN_S = 1


class ModelRecord:
    """All that the daemon knows of one model, apart from its state in the core."""

    def __init__(self, driver: Driver) -> None:
        self.name, self.driver = driver.name, driver
        self.estimator = TokenEstimator(driver.traits.prompts_kept)
        self.facts: ModelFacts | None = None  # once it has been prepared
        self.error: HotseatError | None = None  # why it could not be prepared
        self.failed_at_s = -math.inf  # since when
        self.last_runaway: Why | None = None

    @property
    def public_name(self) -> str:
        """In Ollama's API."""
        return self.driver.settings.name or self.name


class ModelCatalog:
    """Finds and prepares models: those of the settings, and others that an engine has."""

    def __init__(self, engines: EngineSet, settings: Settings) -> None:
        self._engines, self._settings, self._policy = engines, settings, settings.policy()
        self.records = {driver.name: ModelRecord(driver) for driver in engines.drivers}
        self.on_prepared: Callable[[str, ModelFacts], None] = lambda name, facts: None
        self._closed = asyncio.get_running_loop().create_future()
        self._rechecks: dict[str, asyncio.Task[None]] = {}

    def named(self, name: str) -> ModelRecord | None:
        """A model goes by its table's name, or by its `name` as Ollama would compare it."""
        records = self.records.values()
        alike = (one for one in records if ollama_name(one.public_name) == ollama_name(name))
        return self.records.get(name) or next(alike, None)

    def known(self, asked_for: str) -> ModelRecord | None:
        """As `find`, without asking any engine."""
        return self.named(routing.first_model(asked_for, self._policy))

    async def find(self, asked_for: str) -> ModelRecord:
        """The model that a request goes to first."""
        if record := self.known(asked_for):
            return record
        if driver := await self._engines.discover(asked_for):
            return self.records.setdefault(driver.name, ModelRecord(driver))
        name, listed = asked_for[:200], [driver.name for driver in self._engines.drivers]
        nearest = ", ".join(difflib.get_close_matches(name, listed, len(listed) or 1, 0))
        where = ", here or in Ollama" if self._engines.ollama else ""
        problem = f"model {name!r} not found{where}."  # Ollama's words, which clients look for
        if name in AUTO_NAMES:
            problem = "`auto` needs a `generator` or a `judge` in the settings."
        message = f"{problem} The settings name: {nearest or 'no models'}."
        if self._settings.has_file_changed():
            message = f"{message} {CHANGED_SETTINGS}"
        raise HotseatError(Fault.UNKNOWN_MODEL, message)

    async def prepare(
        self,
        record: ModelRecord,
        until_s: float = math.inf,
        first: Callable[[], Awaitable[None]] | None = None,
    ) -> ModelFacts:
        """Makes the model known to the core. A download may take long, but holds no seat."""

        async def in_order() -> ModelFacts:
            if first:
                await first()
            return await record.driver.prepare()

        preparing = asyncio.ensure_future(in_order())
        try:
            await asyncio.wait(
                [preparing, self._closed],
                timeout=None if until_s == math.inf else until_s - now_s(),
                return_when=asyncio.FIRST_COMPLETED,
            )
            if self._closed.done():
                raise stopping()
            if not preparing.done():
                raise refusal(record.name, Why(Reason.DEADLINE))
        finally:
            preparing.cancel()
        try:
            facts, record.error = preparing.result(), None
        except HotseatError as error:
            if error.fault is not Fault.NO_ROOM:  # which is one request's fault
                record.failed_at_s = record.failed_at_s if record.error else now_s()
                record.error = error
            raise
        if facts != record.facts:
            record.facts = facts
            record.estimator = TokenEstimator(record.driver.traits.prompts_kept)
            self.on_prepared(record.name, facts)
        return facts

    async def prepare_at_start(self, record: ModelRecord) -> None:
        """Ollama may well start after us, and a model in it is adopted only once it is prepared."""
        logging_download = asyncio.create_task(_log_download(record))
        try:
            prepare = partial(self.prepare, record)
            await retry(prepare, lambda error: error.fault is Fault.ENGINE_AWAY, ENGINE_RETRY_S)
        except HotseatError as error:
            log.error("%s", error)
        finally:
            logging_download.cancel()

    async def recheck_failed(self) -> None:
        """An error may have passed with no request to find that out. A slow check goes on."""

        async def recheck(record: ModelRecord) -> None:
            try:
                with suppress(HotseatError):  # the record keeps it
                    await self.prepare(record)
            finally:
                del self._rechecks[record.name]

        begun = {
            name: asyncio.create_task(recheck(record))
            for name, record in self.records.items()
            if record.error and name not in self._rechecks
        }
        if begun:
            self._rechecks |= begun
            await asyncio.wait(begun.values(), timeout=RECHECK_WITHIN_S)

    async def adopt_left_loaded(self) -> None:
        """Those that the settings do not list need a record too, or nothing could unload them."""
        with suppress(HotseatError):
            for name in await self._engines.left_loaded():
                await self.prepare(await self.find(name))

    def close(self) -> None:
        """Ends every wait for a model to be prepared."""
        self._closed.set_result(None)


async def _log_download(record: ModelRecord) -> None:
    while True:
        await asyncio.sleep(LOG_DOWNLOAD_EVERY_S)
        if download := record.driver.status().get("download"):
            done, total = size(download["done_bytes"]), size(download["total_bytes"])
            log.info("downloading %s: %s of %s", record.name, done, total)
