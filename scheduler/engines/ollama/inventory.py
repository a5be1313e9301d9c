"""What Ollama has, and has loaded. It can restart, load or evict at any time, so this is polled."""

import asyncio
import logging
import math
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from scheduler.aliases import Json
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.ollama.details import ModelDetails
from scheduler.engines.ollama.launches import Launch
from scheduler.engines.ollama.processes import OllamaProcess, find_runner, find_server
from scheduler.engines.ollama.sizing import (
    USUAL_CACHE_BYTES,
    RunnerKind,
    cache_limit_bytes,
    guessed_footprint,
    kind_of,
    runner_footprint,
)
from scheduler.engines.settings import ollama_name
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.memory.sensor import Sensor

log = logging.getLogger(__name__)

TAGS_EVERY_S = 10
SHOW_WITHIN_S = 60
LOOK_AGAIN_S = 15  # for a process that was not found
# The first with log-probabilities. It also refuses an overlong prompt when asked to.
OLDEST_VERSION = (0, 12, 11)
FIRST_WITH_LLAMA_SERVER = (0, 30)


@dataclass(frozen=True, slots=True)
class Runner:
    """A loaded model."""

    listing: Json  # its entry in /api/ps, under the name that it was loaded by
    details: ModelDetails | None  # None if that name has been deleted
    file_bytes: int
    process: OllamaProcess | None  # None where we cannot see it, as in a container
    sought_at_s: float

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
        self._server: OllamaProcess | None = None
        self._tags_at_s = self._server_sought_at_s = -math.inf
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
        """After a pull, a runner still has the old digest, which must not displace the new one."""
        known = self._details.get(name)
        if afresh or known is None or known.digest != digest:
            shown = await self.client.ask("/api/show", {"model": name}, SHOW_WITHIN_S)
            known, kept = ModelDetails.of(shown, digest), self._details.get(name)
            if self._is_current(name, known) or not (kept and self._is_current(name, kept)):
                self._details[name] = known
        return known

    def name_for(self, weights: str) -> str | None:
        """A name that leads to these weights now. Ollama unloads a runner only by such a name."""
        for name, details in self._details.items():
            if self._is_current(name, details) and details.weights == weights:
                return name
        return None

    def launch_of(self, weights: str) -> Launch | None:
        if (runner := self.runners.get(weights)) is None:
            return None
        if (ours := self.ours.get(weights)) and ours.context in (0, runner.context):
            return ours
        return Launch.guessed(runner.details, runner.context) if runner.details else None

    def footprint(self, runner: Runner) -> Footprint:
        details, listed_bytes = runner.details, runner.listing["size"]
        weights_bytes = details.weights_bytes(runner.file_bytes) if details else runner.file_bytes
        if process := runner.process:
            measure = partial(self._sensor.footprint, process.handle.pid)
            if found := runner_footprint(measure, process.arguments, weights_bytes, listed_bytes):
                return found
        estimate_bytes = details.estimate_bytes(runner.file_bytes, runner.context) if details else 0
        return guessed_footprint(weights_bytes, estimate_bytes, listed_bytes)

    def kind_of(self, details: ModelDetails) -> RunnerKind:
        """Of the runner that the model has, or would get."""
        if process := self._process_of(details):
            return kind_of(process.arguments)
        if details.is_mlx:
            return RunnerKind.MLX
        return RunnerKind.LLAMA_SERVER if self.runs_llama_server else RunnerKind.GO

    def prompt_cache_bytes(self, details: ModelDetails) -> int | None:
        """The limit of the model's prompt cache. None if that is set where we cannot see."""
        if details.embeds or (kind := self.kind_of(details)) is RunnerKind.GO:
            return 0
        if kind is RunnerKind.MLX:
            return USUAL_CACHE_BYTES
        process = self._process_of(details) or self._server
        if process is None or process.cache_setting is None:
            return None
        machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return cache_limit_bytes(process.cache_setting, machine_bytes)

    def _is_current(self, name: str, details: ModelDetails) -> bool:
        return bool((self.tags or {}).get(name, {}).get("digest") == details.digest)

    def _process_of(self, details: ModelDetails) -> OllamaProcess | None:
        runner = self.runners.get(details.weights)
        return runner.process if runner else None

    async def _refresh_tags(self, poll: int) -> None:
        version = _accepted(str((await self.client.ask("/api/version")).get("version")))
        listed = await self._models("/api/tags")
        if _must_look_again(self._server, self._server_sought_at_s):
            self._server = await asyncio.to_thread(find_server, self.client.port)
            self._server_sought_at_s = time.monotonic()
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
        details = process = None
        for known in self.runners.values():
            if all(known.listing[key] == listing[key] for key in ("name", "digest")):
                if not _must_look_again(known.process, known.sought_at_s):
                    return replace(known, listing=listing)
                if known.process is None:  # its name may lead to other weights by now
                    details = known.details
        name, digest, tags = ollama_name(listing["name"]), listing["digest"], self.tags or {}
        if name not in tags:  # it has been deleted since it was loaded, but a copy may be left
            name = next((copy for copy, tag in tags.items() if tag["digest"] == digest), name)
        with suppress(HotseatError):
            details = details or await self.details(name, digest)
            process = await asyncio.to_thread(find_runner, details.path or listing["name"])
        file_bytes = tags.get(name, listing)["size"]
        return Runner(listing, details, file_bytes, process, time.monotonic())


def _must_look_again(process: OllamaProcess | None, sought_at_s: float) -> bool:
    if process:
        return not process.is_running()
    return time.monotonic() - sought_at_s > LOOK_AGAIN_S


def _numbers(version: str) -> tuple[int, ...]:
    """A build from source calls itself 0.0.0."""
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:3]))


def _accepted(version: str) -> str:
    if any(numbers := _numbers(version)) and numbers < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        message = f"Ollama is version {version}, and hotseat needs {oldest} or later. Upgrade it."
        raise HotseatError(Fault.UNSUPPORTED, message)
    return version
