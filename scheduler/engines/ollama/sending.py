"""Sends one model's work to Ollama, with its text defused and its cuts checked."""

import math
from collections.abc import AsyncGenerator, Callable, Container
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from scheduler.engines.ollama import overflow, wire
from scheduler.engines.ollama.address import Address
from scheduler.engines.ollama.aliases import Aliases
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.ollama.control_tokens import (
    CANDIDATE,
    Lookalikes,
    all_defused,
    control_tokens,
)
from scheduler.engines.ollama.details import ModelDetails
from scheduler.engines.ollama.relaying import Relaying
from scheduler.engines.work import CallEvent, Embed, Generate, Read, Relay, Step, shared_length


class Sender:
    """Remembers the model's control tokens, and the prompt that its runner has cached."""

    def __init__(
        self,
        client: OllamaClient,
        aliases: Aliases,
        tries_default_context: Callable[[Relay, ModelDetails], bool],
    ) -> None:
        self._client, self._aliases = client, aliases
        self._tries_default_context = tries_default_context
        self._control: dict[ModelDetails, Container[str]] = {}
        self._last_prompt, self._last_prompt_tokens = b"", math.inf

    def forget_prompt(self) -> None:
        self._last_prompt = b""

    async def events(
        self,
        work: Read | Generate | Embed | Relay,
        text: bytes,
        details: ModelDetails | None,
        address: Address,
    ) -> AsyncGenerator[CallEvent]:
        """A remote model has no details."""
        embeds = work.embeds if isinstance(work, Relay) else isinstance(work, Embed)
        shared = 0 if embeds else shared_length(text, self._last_prompt)
        known_tokens, reused_share = self._last_prompt_tokens, shared / (len(text) + 1)
        self._last_prompt, self._last_prompt_tokens = b"" if embeds else text, math.inf
        is_plain = not isinstance(work, Relay) or work.is_plain_text
        control = await self._control_tokens(work, details, address) if is_plain else ()
        if not isinstance(work, Relay):
            path, body = wire.request(work, control)
            reply = await self._client.ask(path, address.onto(body), timeout_s=None)
            for ending in wire.events(work, reply, reused_share):
                yield ending
            return
        if control:
            work = replace(work, fields=all_defused(work.fields, control))
        cuts = None
        if details and details.has_fixed_context:
            is_long = overflow.may_overflow(work, text, shared, known_tokens, address.context)
            grows = partial(self._tries_default_context, work, details)
            cuts = overflow.CutCheck(self._client, work, address, is_long, grows)
        relaying = Relaying(self._client, self._aliases, work, address, details, reused_share, cuts)
        async with aclosing(relaying.events()) as events:
            async for event in events:
                if isinstance(event, Step) and event.usage.prompt_tokens and not event.cut:
                    self._last_prompt_tokens = event.usage.prompt_tokens
                yield event

    async def _control_tokens(
        self, work: Read | Generate | Embed | Relay, details: ModelDetails | None, address: Address
    ) -> Container[str]:
        """The vocabulary is not fetched until a text could hold one. A remote model shows none."""
        if details is None:
            return Lookalikes() if isinstance(work, Read) else ()
        if details not in self._control and any(map(CANDIDATE.search, work.prompt.texts())):
            self._control = {details: await control_tokens(self._client, address.model)}
        return self._control.get(details, ())
