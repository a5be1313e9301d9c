"""What Ollama has, and has loaded. It can restart, load or evict at any time, so this is polled."""

import asyncio
import logging
import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import psutil

from scheduler.aliases import Json
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.ollama.details import ModelDetails
from scheduler.engines.ollama.launches import Launch
from scheduler.engines.settings import ollama_name
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor

log = logging.getLogger(__name__)

TAGS_EVERY_S = 10
SHOW_WITHIN_S = 60
# The first with log-probabilities. It also refuses an overlong prompt when asked to.
OLDEST_VERSION = (0, 12, 11)
FIRST_WITH_LLAMA_SERVER = (0, 30)


@dataclass(frozen=True, slots=True)
class Runner:
    """A loaded model."""

    listing: Json  # its entry in /api/ps, under the name that it was loaded by
    details: ModelDetails | None  # None if that name has been deleted
    process: psutil.Process | None  # None where we cannot see it, as in a container

    @property
    def name(self) -> str:
        return ollama_name(self.listing["name"])

    @property
    def weights(self) -> str:
        return self.details.weights if self.details else self.listing["digest"]

    @property
    def context(self) -> int:
        return int(self.listing.get("context_length", 0))

    @property
    def gpu_share(self) -> float:
        return float(self.listing.get("size_vram", 0) / (self.listing["size"] or 1))


class Inventory:
    """The latest of Ollama's lists, with each loaded model's runner process."""

    def __init__(self, client: OllamaClient, sensor: Sensor) -> None:
        self.client = client
        self.version: str | None = None
        self.tags: dict[str, Json] | None = None  # None until Ollama has answered once
        self.runners: dict[str, Runner] = {}  # by weights
        self.ours: dict[str, Launch] = {}  # by weights, until each is seen to leave
        self.error: HotseatError | None = None
        self._sensor = sensor
        self._details: dict[str, ModelDetails] = {}
        self._tags_at_s = -math.inf
        # Polls overlap, and an old reply must not overwrite a newer one.
        self._polls, self._newest_poll, self._newest_tags = count(1), 0, 0

    @property
    def runs_llama_server(self) -> bool:
        """From then on it stops a prefill at a hang-up, and reloads for a change of `shift`."""
        numbers = _numbers(self.version or "")
        return not any(numbers) or numbers >= FIRST_WITH_LLAMA_SERVER

    async def ready(self) -> dict[str, Json]:
        """The tags. Asks nothing of an Ollama that was fine at the last poll."""
        if self.tags is None and self.error is None:
            await self.refresh()
        if self.error:
            raise HotseatError(self.error.fault, self.error.message)
        return self.tags or {}

    async def refresh(self, *, tags: bool = False) -> None:
        poll = next(self._polls)
        try:
            if tags or time.monotonic() - self._tags_at_s > TAGS_EVERY_S:
                await self._refresh_tags(poll)
            runners = [await self._runner(listing) for listing in await self._models("/api/ps")]
        except HotseatError as error:
            if poll > self._newest_poll:
                self._note_failure(error)
            raise
        if poll > self._newest_poll:
            if self.error:
                log.info("Ollama %s answers at %s", self.version, self.client.url)
            self._newest_poll, self.error = poll, None
            self._note_runners({runner.weights: runner for runner in runners})

    async def details(self, name: str, digest: str, *, afresh: bool = False) -> ModelDetails:
        known = self._details.get(name)
        if afresh or known is None or known.digest != digest:
            shown = await self.client.ask("/api/show", {"model": name}, SHOW_WITHIN_S)
            known = self._details[name] = ModelDetails.of(shown, digest)
        return known

    def name_for(self, weights: str) -> str | None:
        """A name that leads to these weights now. Ollama unloads a runner only by such a name."""
        for name, details in self._details.items():
            is_current = (self.tags or {}).get(name, {}).get("digest") == details.digest
            if is_current and details.weights == weights:
                return name
        return None

    def launch_of(self, weights: str) -> Launch | None:
        if (runner := self.runners.get(weights)) is None:
            return None
        if (ours := self.ours.get(weights)) and ours.context in (0, runner.context):
            return ours
        return Launch.guessed(runner.details, runner.context) if runner.details else None

    def footprint(self, runner: Runner) -> Footprint:
        listed_bytes = int(runner.listing["size"])
        found = runner.process and self._sensor.footprint(runner.process.pid, 0)
        if not found:
            return Footprint(0, listed_bytes, "Ollama's /api/ps")
        # macOS does not show mapped weights, and whether a runner maps them is Ollama's choice.
        unseen_bytes = max(0, listed_bytes - found.anonymous_bytes)
        return found if found.mapped_bytes else replace(found, mapped_bytes=unseen_bytes)

    async def _refresh_tags(self, poll: int) -> None:
        version = _accepted(str((await self.client.ask("/api/version")).get("version")))
        listed = await self._models("/api/tags")
        if poll > self._newest_tags:
            self._newest_tags, self._tags_at_s = poll, time.monotonic()
            self.version, self.tags = version, {ollama_name(tag["name"]): tag for tag in listed}

    def _note_failure(self, error: HotseatError) -> None:
        if self.error is None:
            log.warning("%s", error)
        self.error, self._tags_at_s = HotseatError(error.fault, error.message), -math.inf
        if not isinstance(error.__cause__, TimeoutError):  # slow is not gone
            self._note_runners({})

    def _note_runners(self, runners: dict[str, Runner]) -> None:
        """A launch with no context yet is still on its way."""
        self.runners, ours = runners, self.ours.items()
        self.ours = {key: launch for key, launch in ours if key in runners or not launch.context}

    async def _models(self, path: str) -> list[Json]:
        return (await self.client.ask(path)).get("models") or []

    async def _runner(self, listing: Json) -> Runner:
        for known in self.runners.values():
            is_same = all(known.listing[key] == listing[key] for key in ("name", "digest"))
            if is_same and (known.process is None or known.process.is_running()):
                return replace(known, listing=listing)
        name, digest, tags = ollama_name(listing["name"]), listing["digest"], self.tags or {}
        if name not in tags:  # it has been deleted since it was loaded, but a copy may be left
            name = next((copy for copy, tag in tags.items() if tag["digest"] == digest), name)
        with suppress(HotseatError):
            details = await self.details(name, digest)
            process = await asyncio.to_thread(_serving, details.path or listing["name"])
            return Runner(listing, details, process)
        return Runner(listing, None, None)


def _serving(model: str) -> psutil.Process | None:
    """The newest, as an Ollama that was killed leaves its runner behind."""
    runners = (
        process
        for process in psutil.process_iter(["cmdline", "create_time"])
        if {model, "--port"} <= set(process.info["cmdline"] or ())
    )
    return max(runners, key=lambda process: process.info["create_time"], default=None)


def _numbers(version: str) -> tuple[int, ...]:
    """A build from source calls itself 0.0.0."""
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:3]))


def _accepted(version: str) -> str:
    if any(numbers := _numbers(version)) and numbers < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        message = f"Ollama is version {version}, and hotseat needs {oldest} or later. Upgrade it."
        raise HotseatError(Fault.UNSUPPORTED, message)
    return version
