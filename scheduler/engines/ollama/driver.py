"""One model in Ollama. Every request carries the same runner options, so none causes a reload."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import xxhash

from scheduler.aliases import Json
from scheduler.core.models import ModelFacts, ModelKind
from scheduler.engines.ollama import details, wire
from scheduler.engines.ollama.calls import OllamaCall
from scheduler.engines.ollama.control_tokens import CANDIDATE, control_tokens
from scheduler.engines.ollama.inventory import Inventory
from scheduler.engines.ollama.settings import OllamaModelSettings
from scheduler.engines.protocol import RUNNER_OPTIONS, Driver
from scheduler.engines.settings import ollama_name
from scheduler.engines.work import (
    USUAL_BYTES_PER_TOKEN,
    Call,
    CallEvent,
    Embed,
    Generate,
    LoadOnly,
    Order,
    Read,
    Work,
    shared_length,
)
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.units import GIB

PROMPT_CACHE_BYTES = GIB
# Ollama's own timer runs a little longer than ours, and only matters if hotseat is gone.
KEEP_ALIVE_MARGIN_S = 60
UNLOAD_POLL_S = 0.01


class OllamaDriver(Driver):
    """Drives one model through Ollama's API."""

    settings: OllamaModelSettings

    def __init__(
        self,
        name: str,
        settings: OllamaModelSettings,
        inventory: Inventory,
        unload_within_s: float,
        listed: bool,
    ) -> None:
        """A model that the settings do not list is ours only while we have it loaded."""
        assert settings.name
        super().__init__(name, settings)
        self._tag = ollama_name(settings.name)
        self._inventory = inventory
        self._client = inventory.client
        self._unload_within_s = unload_within_s
        self._listed = listed
        self._prepared: ModelFacts | None = None
        self._prepared_for: object = None
        self._runner_options: Json = {}
        self._control: frozenset[str] | None = None
        self._call: OllamaCall | None = None
        self._last_prompt = b""

    async def prepare(self) -> ModelFacts:
        tag = (await self._inventory.ready()).get(self._tag)
        if tag is None and not details.is_cloud(self._tag, tag):
            await self._inventory.refresh(tags=True)
            if (tag := (await self._inventory.ready()).get(self._tag)) is None:
                message = f"Ollama has no model {self._tag}. Run `ollama pull {self._tag}`."
                raise HotseatError(Fault.BAD_MODEL_FILE, message)
        key = tag and tag["digest"], self.context, self._inventory.version
        if self._prepared is None or key != self._prepared_for:
            self._prepared, self._prepared_for = await self._describe(tag or {}), key
        return self._prepared

    def check(self, work: Work) -> None:
        if isinstance(work, Generate) and work.sampling.logit_bias:
            raise HotseatError(Fault.UNSUPPORTED, "logit_bias: Ollama does not support this.")
        if isinstance(work, Read) and work.needs_hidden_states:
            raise HotseatError(Fault.UNSUPPORTED, "hidden: Ollama does not show hidden states.")

    async def load(self, on_lost: Callable[[HotseatError], None]) -> float:
        """A loss shows as a missing footprint."""
        kind, began_s = (await self.prepare()).kind, time.monotonic()
        self._last_prompt = b""
        self._inventory.loaded_by_us.add(self._tag)
        if kind is not ModelKind.REMOTE:
            path = "/api/embed" if kind is ModelKind.EMBEDS else "/api/generate"
            await self._client.ask(path, self._addressed({"stream": False}), timeout_s=None)
            self._inventory.loaded_by_us.add(self._tag)  # a poll may have seen it between runners
            await self._inventory.refresh()
        return time.monotonic() - began_s

    async def unload(self) -> None:
        """Ollama replies before the memory is free, and puts an unload off for anyone's request."""
        if self._call:
            self._call.abandon()
        loaded = self._inventory.loaded.get(self._tag)
        runner, give_up_s = loaded and loaded.runner, time.monotonic() + self._unload_within_s
        while not self._is_remote:
            with suppress(HotseatError):
                await self._client.ask("/api/generate", {"model": self._tag, "keep_alive": 0})
            await asyncio.sleep(UNLOAD_POLL_S)
            with suppress(HotseatError):
                await self._inventory.refresh()
            lingers = runner and runner.is_running() and not self._inventory.error
            if self._tag not in self._inventory.loaded and not lingers:
                break
            if time.monotonic() > give_up_s:
                raise HotseatError(
                    Fault.STALLED,
                    f"Ollama has not unloaded {self._tag} after {self._unload_within_s:.0f} s, so "
                    "nothing was loaded in its place. Is another program using it?",
                )
        self._inventory.loaded_by_us.discard(self._tag)

    def footprint(self) -> Footprint | None:
        is_ours = self._listed or self._tag in self._inventory.loaded_by_us
        return self._inventory.footprint(self._tag) if is_ours else None

    def ask_for_context(self, tokens: int) -> None:
        if not self._listed:
            self.context = max(self.context, tokens)

    def run(self, call: Call) -> AsyncIterator[CallEvent]:
        assert not isinstance(call.work, LoadOnly)
        self._call = OllamaCall(self._client, call.work)
        return self._follow(self._call, call.work)

    async def _follow(
        self, running: OllamaCall, work: Read | Generate | Embed
    ) -> AsyncIterator[CallEvent]:
        try:
            text = work.prompt.flat()
            is_ours = isinstance(work, Read) or not work.relayed
            if (
                is_ours
                and self._control is None
                and any(map(CANDIDATE.search, work.prompt.texts()))
            ):
                self._control = await control_tokens(self._client, self._tag)
            path, body = wire.request(work, self._control or ())
            reused_share = shared_length(text, self._last_prompt) / (len(text) + 1)
            self._last_prompt = b"" if path == "/api/embed" else text
            tokens = int(len(text) / USUAL_BYTES_PER_TOKEN)
            async for event in running.events(path, self._addressed(body), tokens, reused_share):
                yield event
        finally:
            if self._call is running:
                self._call = None

    def order(self, order: Order) -> None:
        if self._call:
            self._call.stopped = True

    def status(self) -> Json:
        loaded = self._inventory.loaded.get(self._tag)
        facts: Json = {"name": self._tag, "pid": None, "device": None}
        if loaded:
            on_gpu, whole = (loaded.listing.get(key, 0) for key in ("size_vram", "size"))
            facts["pid"] = loaded.runner and loaded.runner.pid
            facts["device"] = "cpu" if not on_gpu else "gpu" if on_gpu >= whole else "gpu and cpu"
        return facts

    def gpu_advice(self, has_metal: bool) -> str:
        return "Lower its `context`, or see Ollama's log."

    @property
    def _is_remote(self) -> bool:
        return self._prepared is not None and self._prepared.kind is ModelKind.REMOTE

    def _addressed(self, body: Json) -> Json:
        """With `shift`, a reply that fills the context would silently push its prompt out."""
        asked = body.get("options") or {}
        options = {key: value for key, value in asked.items() if key not in RUNNER_OPTIONS}
        idle_s = self.settings.idle_unload
        return body | {
            "model": self._tag,
            "options": options | self._runner_options,
            "truncate": body.get("truncate") is True,
            "shift": False,
            "keep_alive": -1 if idle_s == math.inf else int(idle_s + KEEP_ALIVE_MARGIN_S),
        }

    async def _describe(self, tag: Json) -> ModelFacts:
        settings, digest = self.settings, tag.get("digest", self._tag)
        if details.is_cloud(self._tag, tag):
            self._control = frozenset()
            return self._facts(0, ModelKind.REMOTE, identity=digest, fingerprint=digest)
        shown = await self._client.ask("/api/show", {"model": self._tag})
        self.ask_for_context(details.own_context(shown))
        context = details.usable_context(shown, self.context)
        threads = {"num_thread": settings.threads} if settings.threads else {}
        self._runner_options = {"num_ctx": context, **threads}
        self._runner_options.update(settings.options.items())
        self._control = None
        facts = repr((digest, self._runner_options, self._inventory.version))
        return self._facts(
            details.estimate_bytes(shown, tag["size"], context),
            ModelKind.EMBEDS if details.embeds(shown) else ModelKind.GENERATES,
            working_bytes=PROMPT_CACHE_BYTES,
            fills_a_cache=True,
            identity=xxhash.xxh3_64_hexdigest(facts.encode()),
            fingerprint=digest,
        )
