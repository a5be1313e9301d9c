"""What Ollama has, and has loaded. It can restart, load or evict at any time, so this is polled."""

import asyncio
import logging
import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import httpx
import psutil

from scheduler.aliases import Json
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.ollama.details import weights_path
from scheduler.engines.settings import ollama_name
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor

log = logging.getLogger(__name__)

POLL_S = 1
TAGS_EVERY_S = 10
# The first with log-probabilities. It also refuses an overlong prompt when asked to.
OLDEST_VERSION = (0, 12, 11)


@dataclass(frozen=True, slots=True)
class LoadedModel:
    listing: Json  # its entry in /api/ps
    runner: psutil.Process | None  # None where we cannot see it, as in a container


class Inventory:
    """The latest of Ollama's lists, with each loaded model's runner process."""

    def __init__(self, client: OllamaClient, sensor: Sensor) -> None:
        self.client = client
        self.version: str | None = None
        self.tags: dict[str, Json] | None = None  # None until Ollama has answered once
        self.loaded: dict[str, LoadedModel] = {}
        self.loaded_by_us: set[str] = set()  # until each is seen to leave
        self.error: HotseatError | None = None
        self._sensor = sensor
        self._tags_at_s = -math.inf
        self._one_at_a_time = asyncio.Lock()  # so that an old reply never overwrites a newer one

    async def watch(self) -> None:
        while True:
            with suppress(HotseatError):
                await self.refresh()
            await asyncio.sleep(POLL_S)

    async def ready(self) -> dict[str, Json]:
        """The tags. Asks nothing of an Ollama that was fine at the last poll."""
        if self.tags is None and self.error is None:
            await self.refresh()
        if self.error:
            raise HotseatError(self.error.fault, self.error.message)
        return self.tags or {}

    async def refresh(self, *, tags: bool = False) -> None:
        async with self._one_at_a_time:
            try:
                await self._refresh(tags or time.monotonic() - self._tags_at_s > TAGS_EVERY_S)
            except HotseatError as error:
                if self.error is None:
                    log.warning("%s", error)
                self.error, self._tags_at_s = HotseatError(error.fault, error.message), -math.inf
                if not isinstance(error.__cause__, httpx.TimeoutException):  # slow is not gone
                    self._note_loaded({})
                raise
            if self.error:
                log.info("Ollama %s answers at %s", self.version, self.client.url)
            self.error = None

    def footprint(self, name: str) -> Footprint | None:
        if (loaded := self.loaded.get(name)) is None:
            return None
        listed_bytes = int(loaded.listing.get("size", 0))
        found = loaded.runner and self._sensor.footprint(loaded.runner.pid, 0)
        if not found:
            return Footprint(0, listed_bytes, "Ollama's /api/ps")
        # macOS does not show mapped weights, and whether a runner maps them is Ollama's choice.
        unseen_bytes = max(0, listed_bytes - found.anonymous_bytes)
        return found if found.mapped_bytes else replace(found, mapped_bytes=unseen_bytes)

    async def _refresh(self, tags: bool) -> None:
        if tags:
            self.version = _accepted(str((await self.client.ask("/api/version")).get("version")))
            self.tags, self._tags_at_s = await self._models("/api/tags"), time.monotonic()
        loaded = {}
        for name, listing in (await self._models("/api/ps")).items():
            known = self.loaded.get(name)
            if known and (known.runner is None or known.runner.is_running()):
                loaded[name] = LoadedModel(listing, known.runner)
            else:
                loaded[name] = LoadedModel(listing, await self._runner(name))
        self._note_loaded(loaded)

    def _note_loaded(self, loaded: dict[str, LoadedModel]) -> None:
        self.loaded_by_us -= self.loaded.keys() - loaded.keys()
        self.loaded = loaded

    async def _models(self, path: str) -> dict[str, Json]:
        models = (await self.client.ask(path)).get("models") or []
        return {ollama_name(model["name"]): model for model in models}

    async def _runner(self, name: str) -> psutil.Process | None:
        with suppress(HotseatError):  # it may have been deleted since it was loaded
            path = weights_path(await self.client.ask("/api/show", {"model": name}))
            return await asyncio.to_thread(_serving, path) if path else None
        return None


def _serving(path: str) -> psutil.Process | None:
    """The newest, as an Ollama that was killed leaves its runner behind."""
    runners = (
        process
        for process in psutil.process_iter(["cmdline", "create_time"])
        if path in (process.info["cmdline"] or ()) and "--port" in process.info["cmdline"]
    )
    return max(runners, key=lambda process: process.info["create_time"], default=None)


def _accepted(version: str) -> str:
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    if any(numbers) and numbers < OLDEST_VERSION:  # a build from source calls itself 0.0.0
        oldest = ".".join(map(str, OLDEST_VERSION))
        message = f"Ollama is version {version}, and hotseat needs {oldest} or later. Upgrade it."
        raise HotseatError(Fault.UNSUPPORTED, message)
    return version
