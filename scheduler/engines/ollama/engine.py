"""The Ollama behind hotseat as a whole: which of its models are ours, and which are foreign."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from scheduler.aliases import Json
from scheduler.engines.ollama import details
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.ollama.driver import OllamaDriver
from scheduler.engines.ollama.inventory import Inventory
from scheduler.engines.ollama.settings import OllamaModelSettings
from scheduler.engines.protocol import Driver, Engine
from scheduler.engines.settings import ollama_name
from scheduler.engines.table import EngineSettings
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor


class Ollama(Engine):
    """Polls Ollama, makes drivers for its models, and answers for it on the listing routes."""

    def __init__(self, settings: EngineSettings, sensor: Sensor, stall_s: float) -> None:
        super().__init__(settings, sensor, stall_s)
        assert settings.ollama
        self._inventory = Inventory(OllamaClient(settings.ollama.url), sensor)
        self._drivers: dict[str, Driver] = {}  # by the model's name in Ollama
        self._watching: asyncio.Task[None] | None = None

    def driver(self, name: str, settings: OllamaModelSettings, listed: bool = True) -> Driver:
        driver = OllamaDriver(name, settings, self._inventory, self.stall_s, listed)
        return self._drivers.setdefault(ollama_name(settings.name or name), driver)

    async def discover(self, name: str) -> Driver | None:
        name, inventory = ollama_name(name), self._inventory
        if name not in await inventory.ready():
            await inventory.refresh(tags=True)
        if details.is_cloud(name, tag := (await inventory.ready()).get(name)):
            raise HotseatError(
                Fault.FORBIDDEN,
                f"{name} is a cloud model, so a request for it would leave this machine. To "
                "allow that, name it in a [models] table.",
            )
        if tag is None:
            return None
        return self.driver(name, OllamaModelSettings(engine="ollama", name=name), listed=False)

    def foreign_models(self) -> dict[str, Footprint]:
        others = (
            name
            for name in self._inventory.loaded
            if name not in self._drivers or self._drivers[name].footprint() is None
        )
        return {name: found for name in others if (found := self._inventory.footprint(name))}

    def start(self) -> None:
        self._watching = asyncio.create_task(self._inventory.watch())

    async def tags(self) -> list[Json]:
        """The last that were seen if Ollama is away, less the cloud models that we would refuse."""
        await self._refresh_if_there(tags=True)
        return [
            tag
            for name, tag in (self._inventory.tags or {}).items()
            if name in self._drivers or not details.is_cloud(name, tag)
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
