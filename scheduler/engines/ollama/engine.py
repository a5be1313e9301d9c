"""The Ollama behind hotseat as a whole: which of its models are ours, and which are foreign."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress

from scheduler.aliases import Json
from scheduler.engines.ollama import replies
from scheduler.engines.ollama.aliases import Aliases, is_alias
from scheduler.engines.ollama.client import QUICK_S, OllamaClient
from scheduler.engines.ollama.details import is_cloud
from scheduler.engines.ollama.driver import OllamaDriver, cloud_refusal
from scheduler.engines.ollama.inventory import Inventory
from scheduler.engines.ollama.ownership import OwnershipFile
from scheduler.engines.ollama.settings import OllamaModelSettings
from scheduler.engines.protocol import Driver, Engine
from scheduler.engines.settings import ollama_name
from scheduler.engines.table import EngineSettings
from scheduler.engines.work import ReplyPiece, RequestHead
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor
from scheduler.retrying import retry

log = logging.getLogger(__name__)

POLL_S = 1


class Ollama(Engine):
    """Polls Ollama, makes drivers for its models, and passes on the requests that load none."""

    def __init__(self, settings: EngineSettings, sensor: Sensor, stall_s: float) -> None:
        super().__init__(settings, sensor, stall_s)
        assert settings.ollama
        self._client = OllamaClient(settings.ollama.url)
        self._inventory = Inventory(self._client, sensor)
        self._aliases = Aliases(self._client, settings.state_dir)
        self._ownership = OwnershipFile(settings.state_dir)
        self._inventory.ours = self._ownership.read()
        self._drivers: dict[str, OllamaDriver] = {}  # by the model's name in Ollama
        self._watching: asyncio.Task[None] | None = None
        self._checked_tags: dict[str, Json] | None = None

    def driver(self, name: str, settings: OllamaModelSettings, listed: bool = True) -> Driver:
        if (tag := ollama_name(settings.name or name)) not in self._drivers:
            parts = self._inventory, self._aliases, self.stall_s
            self._drivers[tag] = OllamaDriver(name, settings, *parts, listed)
        return self._drivers[tag]

    async def discover(self, name: str) -> Driver | None:
        name, inventory = ollama_name(name), self._inventory
        if name not in await inventory.ready():
            await inventory.refresh(tags=True)
        if is_cloud(name, tag := (await inventory.ready()).get(name)):
            raise cloud_refusal(name)
        if tag is None:
            return None
        return self.driver(name, OllamaModelSettings(engine="ollama", name=name), listed=False)

    async def left_loaded(self) -> list[str]:
        inventory = self._inventory
        await retry(inventory.ready, lambda error: error.fault is Fault.ENGINE_AWAY, POLL_S)
        return [name for weights in inventory.ours if (name := inventory.name_for(weights))]

    def foreign_models(self) -> dict[str, Footprint]:
        inventory = self._inventory
        listed = (driver for driver in self._drivers.values() if driver.is_listed)
        ours = {runner.weights for driver in listed if (runner := driver.own_runner)}
        ours |= {weights for weights in inventory.ours if inventory.name_for(weights)}
        others = (runner for runner in inventory.runners.values() if runner.weights not in ours)
        return {runner.name: inventory.footprint(runner) for runner in others}

    def start(self) -> None:
        self._watching = asyncio.create_task(self._watch())

    async def tags(self) -> list[Json]:
        """The last that were seen if Ollama is away, less our copies and refused cloud models."""
        await self._refresh_if_there(tags=True)
        tags = (self._inventory.tags or {}).items()
        listed = {name for name, driver in self._drivers.items() if driver.is_listed}
        allowed = ((name, tag) for name, tag in tags if name in listed or not is_cloud(name, tag))
        return [tag for name, tag in allowed if not is_alias(name)]

    async def loaded(self) -> list[Json]:
        await self._refresh_if_there(tags=False)
        return [runner.listing for runner in self._inventory.runners.values()]

    async def has_route(self, method: str, path: str) -> bool:
        """A request with no model loads none. Its 404 is JSON only if the route exists."""
        async with self._client.open(RequestHead(method, path), b"{}", QUICK_S) as response:
            is_json = (await response.read()).startswith(b"{")
        return is_json or response.status not in (404, 405)

    async def pass_on(
        self, head: RequestHead, body: bytes | AsyncIterable[bytes], changes: str | None = None
    ) -> AsyncGenerator[ReplyPiece]:
        """For a request that loads no model. `changes` names one that it replaces or deletes."""
        async with self._changing(changes), self._client.open(head, body) as response:
            reply_head, whole = await replies.checked_head(response), b""
            if reply_head.is_stream:
                async for data in response.chunks:
                    yield ReplyPiece(reply_head, data)
            else:
                whole = await response.read()
        yield ReplyPiece(reply_head, whole, is_last=True)

    def status(self) -> Json:
        inventory = self._inventory
        error = inventory.error and inventory.error.message
        return {"url": self._client.url, "version": inventory.version, "error": error}

    async def close(self) -> None:
        """Models stay loaded, for the next daemon to adopt."""
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])
            await self._ownership.save(self._inventory.ours)
        if self._inventory.error is None:
            await self._aliases.delete_all()
        await self._client.close()

    async def _watch(self) -> None:
        logged: set[type] = set()
        while True:
            try:
                await self._poll()
            except Exception as error:
                if type(error) not in logged:
                    log.exception("a poll of Ollama failed")
                logged.add(type(error))
            await asyncio.sleep(POLL_S)

    async def _poll(self) -> None:
        with suppress(HotseatError):
            await self._inventory.refresh()
            if (tags := self._inventory.tags) and tags is not self._checked_tags:
                await self._aliases.delete_outdated(tags)
                self._checked_tags = tags
        await self._ownership.save(self._inventory.ours)

    @asynccontextmanager
    async def _changing(self, model: str | None) -> AsyncIterator[None]:
        """A runner whose last name is gone could never be unloaded, so it is told to leave."""
        inventory = self._inventory
        driver = self._drivers.get(name := ollama_name(model or ""))
        if model is None or not (driver and (runner := driver.own_runner)):
            yield
        else:
            async with self._aliases.holding(name) as held:
                yield
                with suppress(HotseatError):
                    await inventory.refresh(tags=True)
                    if tag := (await inventory.ready()).get(name):
                        await inventory.details(name, tag["digest"])
                    if inventory.name_for(runner.weights) is None:
                        await self._client.ask("/api/generate", {"model": held, "keep_alive": 0})
        if model is not None:
            await self._refresh_if_there(tags=True)
            await self._aliases.delete_outdated(inventory.tags or {})

    async def _refresh_if_there(self, tags: bool) -> None:
        if self._inventory.error is None:
            with suppress(HotseatError):
                await self._inventory.refresh(tags=tags)
