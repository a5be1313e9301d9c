"""One model in Ollama. Every request carries its runner's options, so none causes a reload."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import xxhash

from scheduler.aliases import Json
from scheduler.core.models import ModelFacts, ModelKind
from scheduler.engines.ollama import advice, wire
from scheduler.engines.ollama.address import Address
from scheduler.engines.ollama.aliases import Aliases
from scheduler.engines.ollama.calls import OllamaCall, Silence
from scheduler.engines.ollama.details import ModelDetails, is_cloud
from scheduler.engines.ollama.inventory import Inventory, Runner
from scheduler.engines.ollama.launches import Launch, LaunchChooser
from scheduler.engines.ollama.sending import Sender
from scheduler.engines.ollama.settings import OllamaModelSettings
from scheduler.engines.ollama.sizing import USUAL_CACHE_BYTES
from scheduler.engines.protocol import Driver
from scheduler.engines.settings import ollama_name
from scheduler.engines.work import (
    USUAL_BYTES_PER_TOKEN,
    Call,
    CallEvent,
    Embed,
    Generate,
    LoadOnly,
    LoadWish,
    Order,
    Read,
    Relay,
    Work,
)
from scheduler.errors import Fault, HotseatError
from scheduler.memory.sample import Footprint
from scheduler.units import GIB

WORKING_BYTES = GIB  # buffers that are first touched by a long prompt or an image, and checkpoints
UNLOAD_POLL_S = 0.01
LONGEST_BEAT_S = 1


class OllamaDriver(Driver):
    """Drives one model through Ollama's API."""

    settings: OllamaModelSettings

    def __init__(
        self,
        name: str,
        settings: OllamaModelSettings,
        inventory: Inventory,
        aliases: Aliases,
        stall_s: float,
        listed: bool,
    ) -> None:
        """A model that the settings do not list is ours only once it has been asked for."""
        assert settings.name
        super().__init__(name, settings)
        self._tag = ollama_name(settings.name)
        self._inventory, self._client = inventory, inventory.client
        self._stall_s, self.is_listed = stall_s, listed
        self._chooser = LaunchChooser(settings, listed)
        self._details: ModelDetails | None = None  # None also for a remote model
        self._file_bytes = 0
        self._launch = Launch({}, "")
        self._kept_for_s = 0.0
        self._sender = Sender(self._client, aliases, self._tries_default_context)
        self._calls: dict[int, OllamaCall] = {}

    @property
    def runner(self) -> Runner | None:
        """It may have been loaded under the name of a twin."""
        runners = self._inventory.runners
        if self._details:
            return runners.get(self._details.weights)
        return next((one for one in runners.values() if one.name == self._tag), None)

    @property
    def own_runner(self) -> Runner | None:
        """Its runner, if that is hotseat's to unload."""
        if (runner := self.runner) is None:
            return None
        can_unload = self.is_listed and self._inventory.name_for(runner.weights)
        is_ours = can_unload or (self._details and runner.weights in self._inventory.ours)
        return runner if is_ours else None

    @property
    def answers_judgments(self) -> bool:
        """A listed model that also writes text is read like any other, so that it can be taught."""
        details = self._details
        return (
            details is not None and details.decides and not (self.is_listed and details.generates)
        )

    async def wish(self, wish: LoadWish, check_size: Callable[[int], None]) -> None:
        details = await self._describe()
        if details and (context := self._chooser.untried_context(wish, details)):
            loaded = self._inventory.launch_of(details.weights)
            if not loaded or loaded.context < context:
                estimate_bytes = details.estimate_bytes(self._file_bytes, context)
                check_size(self.settings.footprint or estimate_bytes)
        self._chooser.wish(wish)

    def expect_reads(self) -> None:
        self._chooser.expects_reads = True

    async def prepare(self) -> ModelFacts:
        if (details := await self._describe()) is None:
            digest = (await self._inventory.ready()).get(self._tag, {}).get("digest", self._tag)
            return self._facts(0, ModelKind.REMOTE, identity=digest, fingerprint=digest)
        loaded = self._inventory.launch_of(details.weights)
        self._launch = self._chooser.choose(details, loaded)
        self.context = self._chooser.context_of(self._launch, details)
        if loaded:
            self._inventory.ours.setdefault(details.weights, loaded)
        return self._local_facts(details)

    def facts_as_loaded(self) -> ModelFacts | None:
        details = self._details
        is_current = details and self._inventory.launch_of(details.weights) == self._launch
        return self._local_facts(details) if details and is_current else None

    def check(self, work: Work) -> None:
        if isinstance(work, Read) and work.needs_hidden_states:
            raise HotseatError(Fault.UNSUPPORTED, "hidden: Ollama does not show hidden states.")
        if isinstance(work, Read) and self._details and not self._details.generates:
            message = f"{self.name} writes no text, so hotseat cannot read a judgment from it."
            raise HotseatError(Fault.UNSUPPORTED, message)

    async def load(self, on_lost: Callable[[HotseatError], None]) -> float:
        """A loss shows as a missing footprint. Ollama may have moved the weights meanwhile."""
        began_s = time.monotonic()
        self._sender.forget_prompt()
        if (details := await self._describe(afresh=True)) is None:
            return 0
        self._launch = replace(self._launch, variant=details.variant)
        launch = self._claim(details)
        try:
            if request := wire.load_request(details):
                await self._client.ask(request[0], self._address.onto(request[1]), timeout_s=None)
            await self._settle(details, launch)
        except BaseException:
            self._chooser.failed(details)
            raise
        return time.monotonic() - began_s

    async def unload(self) -> None:
        """Ollama replies before the memory is free, and puts an unload off for anyone's request."""
        for call in self._calls.values():
            call.abandon()
        self._kept_for_s = 0
        if self._details is None:
            return
        if self._calls:  # it has stalled, or made the machine thrash
            self._chooser.failed(self._details)
        inventory, weights = self._inventory, self._details.weights
        process, give_up_s = self.runner and self.runner.process, time.monotonic() + self._stall_s
        while name := inventory.name_for(weights):  # with none, the runner becomes a foreign one
            with suppress(HotseatError):
                await self._client.ask("/api/generate", {"model": name, "keep_alive": 0})
            await asyncio.sleep(UNLOAD_POLL_S)
            with suppress(HotseatError):
                await inventory.refresh()
            lingers = process and process.is_running() and not inventory.error
            if weights not in inventory.runners and not lingers:
                break
            if time.monotonic() > give_up_s:
                raise HotseatError(
                    Fault.STALLED,
                    f"Ollama has not unloaded {self._tag} after {self._stall_s:.0f} s, so "
                    "nothing was loaded in its place. Is another program using it?",
                )
        inventory.ours.pop(weights, None)

    def footprint(self) -> Footprint | None:
        return self._inventory.footprint(runner) if (runner := self.own_runner) else None

    def run(self, call: Call) -> AsyncIterator[CallEvent]:
        work, details = call.work, self._details
        assert not isinstance(work, LoadOnly)
        text = work.prompt.flat()
        silent_tokens = work.silent_tokens if isinstance(work, Relay) else 1
        if isinstance(work, Generate):
            silent_tokens = work.max_tokens
        silence = Silence(
            int(len(text) / USUAL_BYTES_PER_TOKEN) + 1,
            self.context if silent_tokens is None else silent_tokens,
        )
        beat_s = min(LONGEST_BEAT_S, self._stall_s / 4)
        weights = details.weights if details else None
        self._calls[call.id] = OllamaCall(self._inventory, weights, silence, beat_s)
        if isinstance(work, Relay) and work.keep_alive_s and not self.settings.fixes_idle_time:
            self._kept_for_s = work.keep_alive_s
        return self._follow(call.id, work, text)

    def order(self, order: Order) -> None:
        if call := self._calls.get(order.call_id):
            call.stop()

    def status(self) -> Json:
        facts: Json = {"name": self._tag, "pid": None, "device": None}
        if runner := self.runner:
            share, facts["pid"] = runner.gpu_share, runner.process and runner.process.handle.pid
            facts["device"] = "cpu" if not share else "gpu" if share >= 1 else "gpu and cpu"
        return facts

    def gpu_advice(self, has_metal: bool) -> str:
        return "Lower its `context`, or see Ollama's log."

    def memory_advice(self, is_cache_too_large: bool) -> Iterator[str]:
        if self._details:
            inventory, is_stated = self._inventory, bool(self.settings.footprint)
            yield from advice.on_memory(inventory, self._details, is_stated, is_cache_too_large)

    @property
    def _address(self) -> Address:
        options = self._launch.options_for(self._details) if self._details else {}
        idle_s = max(self.settings.idle_unload, self._kept_for_s)
        return Address(self._tag, options, self.context, idle_s, self._inventory.runs_llama_server)

    async def _describe(self, *, afresh: bool = False) -> ModelDetails | None:
        inventory = self._inventory
        tag = (await inventory.ready()).get(self._tag)
        if afresh or (tag is None and not is_cloud(self._tag, tag)):
            await inventory.refresh(tags=True)
            tag = (await inventory.ready()).get(self._tag)
        if is_cloud(self._tag, tag):
            if not self.is_listed:
                raise cloud_refusal(self._tag)
            self._details = None
            return None
        if tag is None:
            message = f"model '{self._tag}' not found in Ollama. Run `ollama pull {self._tag}`."
            raise HotseatError(Fault.UNKNOWN_MODEL, message)
        self._details = await inventory.details(self._tag, tag["digest"], afresh=afresh)
        self._file_bytes = tag["size"]
        return self._details

    def _local_facts(self, details: ModelDetails) -> ModelFacts:
        launch = self._launch
        identity = repr((details.digest, launch.options, self._inventory.version))
        return self._facts(
            details.estimate_bytes(self._file_bytes, self.context),
            ModelKind.EMBEDS if details.embeds else ModelKind.GENERATES,
            working_bytes=WORKING_BYTES,
            prompt_cache_bytes=self._prompt_cache_bytes(details),
            identity=xxhash.xxh3_64_hexdigest(identity.encode()),
            fingerprint=details.digest,
            process_key=details.weights,
            process_options=repr((launch.variant, sorted(launch.options.items()))),
        )

    def _prompt_cache_bytes(self, details: ModelDetails) -> int:
        """Where the limit is hidden, a stated footprint is the user's only way to give it."""
        if (limit_bytes := self._inventory.prompt_cache_bytes(details)) is not None:
            return limit_bytes
        return 0 if self.settings.footprint else USUAL_CACHE_BYTES

    def _claim(self, details: ModelDetails) -> Launch:
        launch = self._inventory.ours[details.weights] = replace(self._launch, context=0)
        return launch

    async def _settle(self, details: ModelDetails, launch: Launch) -> None:
        """Sees what a launch came to. A request may have wished for another one meanwhile."""
        try:
            await self._inventory.refresh()
        finally:
            self._inventory.ours.pop(details.weights, None)
            if runner := self._inventory.runners.get(details.weights):
                context = runner.context or self._chooser.context_of(launch, details)
                self._inventory.ours[details.weights] = launch = replace(launch, context=context)
                self._chooser.loaded(launch)
                if launch == self._launch:
                    self._launch, self.context = launch, self._chooser.context_of(launch, details)

    async def _follow(
        self, call_id: int, work: Read | Generate | Embed | Relay, text: bytes
    ) -> AsyncIterator[CallEvent]:
        """A call loads the runner itself if that has left, or was adopted with other options."""
        details, used, launch = self._details, self._launch, None
        if details and self._inventory.launch_of(details.weights) != used:
            launch = self._claim(details)
        events = self._sender.events(work, text, details, self._address)
        try:
            async for event in self._calls[call_id].follow(events):
                yield event
            self._chooser.served(used)
        finally:
            del self._calls[call_id]
            if details and launch:
                with suppress(HotseatError):
                    await self._settle(details, launch)

    def _tries_default_context(self, work: Relay, details: ModelDetails) -> bool:
        return not work.wish.context and self._chooser.try_default(details, self._launch)


def cloud_refusal(name: str) -> HotseatError:
    return HotseatError(
        Fault.FORBIDDEN,
        f"{name} is a cloud model, so a request for it would leave this machine. To allow that, "
        "name it in a [models] table.",
    )
