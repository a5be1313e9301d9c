"""The Ollama behind hotseat as a whole: which of its models are ours, and which are strangers."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from scheduler.aliases import Json
from scheduler.engines.ollama import details
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.ollama.driver import OllamaEngine
from scheduler.engines.ollama.inventory import Inventory
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor
from scheduler.settings import ModelSettings, ollama_name


class Ollama:
    def __init__(self, url: str, sensor: Sensor, unload_within_s: float) -> None:
        self._inventory = Inventory(OllamaClient(url), sensor)
        self._unload_within_s = unload_within_s
        self._engines: dict[str, OllamaEngine] = {}
        self._unlisted: set[str] = set()
        self._watching: asyncio.Task[None] | None = None

    def engine(self, settings: ModelSettings, listed: bool = True) -> OllamaEngine:
        engine = OllamaEngine(settings, self._inventory, self._unload_within_s, listed)
        self._engines[engine.name] = engine
        return engine

    def start(self) -> None:
        self._watching = asyncio.create_task(self._inventory.watch())

    async def unlisted(self, name: str, context: int) -> OllamaEngine | None:
        """A local model that the settings do not name. Its context is the largest asked for."""
        name, inventory = ollama_name(name), self._inventory
        if name not in self._engines:
            if name not in await inventory.ready():
                await inventory.refresh(tags=True)
            if details.is_cloud(name, tag := (await inventory.ready()).get(name)):
                raise HotseatError(
                    Fault.FORBIDDEN,
                    f"{name} is a cloud model, so a request for it would leave this machine. To "
                    "allow that, name it in a [models] table.",
                )
            if tag is not None and name not in self._engines:
                self.engine(ModelSettings(engine="ollama", name=name), listed=False)
                self._unlisted.add(name)
        if name not in self._unlisted:
            return None
        engine = self._engines[name]
        engine.settings.context = max(engine.settings.context, context)
        return engine

    def strangers(self) -> dict[str, Footprint]:
        others = (
            name
            for name in self._inventory.loaded
            if name not in self._engines or self._engines[name].footprint() is None
        )
        return {name: found for name in others if (found := self._inventory.footprint(name))}

    async def tags(self) -> list[Json]:
        """The last that were seen if Ollama is away, less the cloud models that we would refuse."""
        await self._refresh_if_there(tags=True)
        return [
            tag
            for name, tag in (self._inventory.tags or {}).items()
            if name in self._engines or not details.is_cloud(name, tag)
        ]

    async def loaded(self) -> list[Json]:
        await self._refresh_if_there(tags=False)
        return [loaded.listing for loaded in self._inventory.loaded.values()]

    async def show(self, body: Mapping[str, Any]) -> Json:
        return await self._inventory.client.ask("/api/show", body, timeout_s=60)

    def status(self) -> Json:
        inventory = self._inventory
        error = inventory.error and inventory.error.message
        return {"url": inventory.client.url, "version": inventory.version, "error": error}

    async def close(self) -> None:
        """Models stay loaded, for the next daemon to adopt."""
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])
        await self._inventory.client.close()

    async def _refresh_if_there(self, tags: bool) -> None:
        if self._inventory.error is None:
            with suppress(HotseatError):
                await self._inventory.refresh(tags=tags)
