"""One model in Ollama. Every request carries the same runner options, so none causes a reload."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import xxhash

from scheduler.aliases import Json
from scheduler.core.events import ModelKind
from scheduler.engines.ollama import details, wire
from scheduler.engines.ollama.calls import OllamaCall
from scheduler.engines.ollama.control_tokens import CANDIDATE, control_tokens
from scheduler.engines.ollama.inventory import Inventory
from scheduler.engines.protocol import RUNNER_OPTIONS, Traits, Weights
from scheduler.engines.work import (
    USUAL_BYTES_PER_TOKEN,
    Call,
    CallEvent,
    Embed,
    Generate,
    Read,
    Warm,
    Work,
    shared_length,
)
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.settings import ModelSettings, ollama_name
from scheduler.units import GIB

# Blanks and quotes take some of the twenty places, and 16 groups of 16 still hold 255 options.
MOST_LABELS = 16
PROMPT_CACHE_BYTES = GIB
# Ollama's own timer runs a little longer than ours, and only matters if hotseat is gone.
KEEP_ALIVE_MARGIN_S = 60
UNLOAD_POLL_S = 0.01


class OllamaEngine:
    traits = Traits(MOST_LABELS, can_pause=False, prompts_kept=1, is_shared=True)

    def __init__(
        self, settings: ModelSettings, inventory: Inventory, unload_within_s: float, listed: bool
    ) -> None:
        """A model that the settings do not list is ours only while we have it loaded."""
        assert settings.name
        self.settings = settings
        self.name = ollama_name(settings.name)
        self._inventory = inventory
        self._client = inventory.client
        self._unload_within_s = unload_within_s
        self._listed = listed
        self._ours = listed
        self._was_there = False
        self._weights: Weights | None = None
        self._prepared_for: object = None
        self._runner_options: Json = {}
        self._control: frozenset[str] | None = None
        self._call: OllamaCall | None = None
        self._last_prompt = b""

    async def prepare(self) -> Weights:
        tag = (await self._inventory.ready()).get(self.name)
        if tag is None and not details.is_cloud(self.name, tag):
            await self._inventory.refresh(tags=True)
            if (tag := (await self._inventory.ready()).get(self.name)) is None:
                message = f"Ollama has no model {self.name}. Run `ollama pull {self.name}`."
                raise HotseatError(Fault.BAD_MODEL_FILE, message)
        key = tag and tag["digest"], self.settings.context, self._inventory.version
        if self._weights is None or key != self._prepared_for:
            self._weights, self._prepared_for = await self._describe(tag or {}), key
        return self._weights

    def check(self, work: Work) -> None:
        if isinstance(work, Generate) and work.sampling.logit_bias:
            raise HotseatError(Fault.UNSUPPORTED, "logit_bias: Ollama does not support this.")
        if isinstance(work, Read) and (work.head or work.shows_hidden):
            raise HotseatError(Fault.UNSUPPORTED, "hidden: Ollama does not show hidden states.")

    async def load(self, on_lost: Callable[[HotseatError], None]) -> float:
        """A loss shows as a missing footprint."""
        kind, began_s = (await self.prepare()).kind, time.monotonic()
        self._ours, self._was_there, self._last_prompt = True, False, b""
        if kind is not ModelKind.REMOTE:
            path = "/api/embed" if kind is ModelKind.EMBEDS else "/api/generate"
            await self._client.ask(path, self._addressed({"stream": False}), timeout_s=None)
            await self._inventory.refresh()
        return time.monotonic() - began_s

    async def unload(self) -> None:
        """Ollama replies before the memory is free, and puts an unload off for anyone's request."""
        if self._call:
            self._call.abandon()
        loaded = self._inventory.loaded.get(self.name)
        runner, give_up_s = loaded and loaded.runner, time.monotonic() + self._unload_within_s
        while not self._is_remote:
            with suppress(HotseatError):
                await self._client.ask("/api/generate", {"model": self.name, "keep_alive": 0})
            await asyncio.sleep(UNLOAD_POLL_S)
            with suppress(HotseatError):
                await self._inventory.refresh()
            lingers = runner and runner.is_running() and not self._inventory.error
            if self.name not in self._inventory.loaded and not lingers:
                break
            if time.monotonic() > give_up_s:
                raise HotseatError(
                    Fault.STALLED,
                    f"Ollama has not unloaded {self.name} after {self._unload_within_s:.0f} s, so "
                    "nothing was loaded in its place. Is another program using it?",
                )
        self._ours = self._listed

    def footprint(self) -> Footprint | None:
        found = self._inventory.footprint(self.name) if self._ours else None
        if self._was_there and not found:  # if an unlisted one comes back, that is not our doing
            self._ours = self._listed
        self._was_there = bool(found)
        return found

    def run(self, call: Call) -> AsyncIterator[CallEvent]:
        assert not isinstance(call.work, Warm)
        self._call = OllamaCall(self._client, call.work)
        return self._follow(self._call, call.work)

    async def _follow(
        self, running: OllamaCall, work: Read | Generate | Embed
    ) -> AsyncIterator[CallEvent]:
        try:
            text = work.prompt.flat()
            is_ours = isinstance(work, Read) or not work.original
            if (
                is_ours
                and self._control is None
                and any(map(CANDIDATE.search, work.prompt.texts()))
            ):
                self._control = await control_tokens(self._client, self.name)
            path, body = wire.request(work, self._control or ())
            reused_share = shared_length(text, self._last_prompt) / (len(text) + 1)
            self._last_prompt = b"" if path == "/api/embed" else text
            tokens = int(len(text) / USUAL_BYTES_PER_TOKEN)
            async for event in running.events(path, self._addressed(body), tokens, reused_share):
                yield event
        finally:
            if self._call is running:
                self._call = None

    def pause(self, call_id: int) -> None:
        raise AssertionError("a call to Ollama cannot be paused")

    resume = pause

    def stop(self, call_id: int) -> None:
        if self._call:
            self._call.stopped = True

    def status(self) -> Json:
        loaded = self._inventory.loaded.get(self.name)
        facts: Json = {"name": self.name, "pid": None, "device": None}
        if loaded:
            on_gpu, whole = (loaded.listing.get(key, 0) for key in ("size_vram", "size"))
            facts["pid"] = loaded.runner and loaded.runner.pid
            facts["device"] = "cpu" if not on_gpu else "gpu" if on_gpu >= whole else "gpu and cpu"
        return facts

    @property
    def _is_remote(self) -> bool:
        return self._weights is not None and self._weights.kind is ModelKind.REMOTE

    def _addressed(self, body: Json) -> Json:
        """With `shift`, a reply that fills the context would silently push its prompt out."""
        asked = body.get("options") or {}
        options = {key: value for key, value in asked.items() if key not in RUNNER_OPTIONS}
        idle_s = self.settings.idle_unload
        return body | {
            "model": self.name,
            "options": options | self._runner_options,
            "truncate": body.get("truncate") is True,
            "shift": False,
            "keep_alive": -1 if idle_s == math.inf else int(idle_s + KEEP_ALIVE_MARGIN_S),
        }

    async def _describe(self, tag: Json) -> Weights:
        settings, digest = self.settings, tag.get("digest", self.name)
        if details.is_cloud(self.name, tag):
            self._control = frozenset()
            return Weights(digest, digest, estimate_bytes=0, kind=ModelKind.REMOTE)
        shown = await self._client.ask("/api/show", {"model": self.name})
        if not self._listed:
            settings.context = max(settings.context, details.own_context(shown))
        context = details.usable_context(shown, settings.context)
        threads = {"num_thread": settings.threads} if settings.threads else {}
        self._runner_options = {"num_ctx": context, **threads}
        self._runner_options.update(settings.options.items())
        self._control = None
        facts = repr((digest, self._runner_options, self._inventory.version))
        return Weights(
            identity=xxhash.xxh3_64_hexdigest(facts.encode()),
            fingerprint=digest,
            estimate_bytes=details.estimate_bytes(shown, tag["size"], context),
            working_bytes=PROMPT_CACHE_BYTES,
            kind=ModelKind.EMBEDS if details.embeds(shown) else ModelKind.GENERATES,
            fills_a_cache=True,
        )
