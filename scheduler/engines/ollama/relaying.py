"""Sends a caller's request to Ollama, changed only so that nothing is reloaded or silently cut."""

import json
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial

from scheduler.aliases import Json
from scheduler.core.tasks import Usage
from scheduler.engines.ollama import replies, wire
from scheduler.engines.ollama.address import Address
from scheduler.engines.ollama.aliases import Aliases, is_alias
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.ollama.details import ModelDetails
from scheduler.engines.ollama.overflow import CutCheck
from scheduler.engines.settings import ollama_name
from scheduler.engines.work import (
    CallEvent,
    Cut,
    CutOff,
    Done,
    Relay,
    RelayedError,
    Step,
)
from scheduler.errors import Fault, HotseatError

TAKE_OPTIONS = ("/api/generate", "/api/chat", "/api/embed", "/api/embeddings")
OPENAI_CHAT, OPENAI_COMPLETIONS = "/v1/chat/completions", "/v1/completions"
# hotseat takes these in OpenAI's chat for a model in any engine. Ollama would ignore them there.
SAMPLING_EXTRAS = {"top_k": int, "min_p": int | float, "repeat_penalty": int | float}


@dataclass(slots=True)
class Relaying:
    """One relayed request. A remote model has no details, and gets the request as it came."""

    client: OllamaClient
    aliases: Aliases
    work: Relay
    address: Address
    details: ModelDetails | None
    reused_share: float
    cuts: CutCheck | None  # None for a model that cuts nothing here

    async def events(self) -> AsyncGenerator[CallEvent]:
        fields, cut = await self._addressed(), None
        if self.cuts and self.cuts.can_forbid:
            try:
                await self.cuts.spare_a_doomed_batch()
                async for event in self._send(fields | {"truncate": False}, None):
                    yield event
                return
            except HotseatError as error:
                cut = await self.cuts.after_refusal(error)
        elif self.cuts:
            cut = await self.cuts.in_advance()
        async for event in self._send(fields, cut):
            yield event

    async def _addressed(self) -> Json:
        work, address = self.work, self.address
        is_named_so = ollama_name(work.name) == address.model and work.name.isascii()
        fields = work.fields | {"model": work.name if is_named_so else address.model}
        if work.head.path == OPENAI_CHAT:
            fields = _in_ollamas_words(fields)
        if self.details is None:
            return fields
        ours = address.onto(fields) | {"model": fields["model"]}
        if work.keep_alive_s is None and fields.get("keep_alive") is not None:
            ours["keep_alive"] = fields["keep_alive"]  # for Ollama to refuse
        if work.head.path in TAKE_OPTIONS:
            return ours
        fields = {key: value for key, value in ours.items() if key in fields or key == "runner"}
        if parameters := self._parameters(self.details):
            digest = self.details.digest
            fields["model"] = await self.aliases.with_parameters(address.model, digest, parameters)
        return fields

    def _parameters(self, details: ModelDetails) -> Json:
        """Those that the request needs, and that neither it nor the Modelfile can give."""
        if not details.has_fixed_context:
            return {}
        given = {"num_ctx": details.own_context, "runner": self.address.options.get("runner")}
        needed = {
            key: one for key, one in self.address.options.items() if given.get(key, ()) != one
        }
        for key, kind in SAMPLING_EXTRAS.items() if self.work.head.path == OPENAI_CHAT else ():
            if isinstance(value := self.work.fields.get(key), kind):
                needed[key] = value
        return needed

    async def _send(self, fields: Json, cut: Cut | None) -> AsyncGenerator[CallEvent]:
        work, chunks = self.work, 0
        # OpenAI's streams count their tokens only if asked to, and the caller must not see that.
        is_plain_stream = fields.get("stream") is True and fields.get("stream_options") is None
        if adds_usage := is_plain_stream and work.head.path in (OPENAI_CHAT, OPENAI_COMPLETIONS):
            fields = fields | {"stream_options": {"include_usage": True}}
        as_asked = replies.without_usage if adds_usage else lambda piece: piece
        body = work.form(fields["model"]) if work.form else json.dumps(fields).encode()
        try:
            async with self.client.open(work.head, body) as response:
                rename = partial(_renamed, fields["model"], work.name)
                async for piece in replies.pieces(response, rename):
                    if not piece.is_last:
                        chunks += 1
                        yield Step(Usage(output_tokens=chunks), piece=as_asked(piece))
        except RelayedError as error:
            if error.fault is Fault.UNKNOWN_MODEL and is_alias(fields["model"]):
                self.aliases.forget(fields["model"])  # someone deleted it, so it is made again
                raise CutOff(Fault.ENGINE_AWAY, error.message) from None
            if error.fault is Fault.ENGINE_ERROR and "repeat" not in error.message:
                await self.client.check_still_there()
            raise
        counts = {"eval_count": chunks} | replies.counts_in(piece.data)
        usage = wire.usage_of(counts, self.reused_share)
        if self.cuts and cut is None:
            cut = await self.cuts.in_hindsight(usage)
        yield Step(usage, cut=cut)
        yield Done(as_asked(piece))


def _in_ollamas_words(chat: Json) -> Json:
    """Ollama would ignore a limit or a system prompt that has OpenAI's newer name."""
    if chat.get("max_tokens") is None and chat.get("max_completion_tokens") is not None:
        chat = chat | {"max_tokens": chat["max_completion_tokens"]}
    if not isinstance(messages := chat.get("messages"), list):
        return chat
    return chat | {"messages": list(map(_developer_as_system, messages))}


def _developer_as_system(message: object) -> object:
    if isinstance(message, dict) and message.get("role") == "developer":
        return message | {"role": "system"}
    return message


def _renamed(sent: str, asked: str, data: bytes) -> bytes:
    """The reply names the model as the caller did."""
    if sent == asked:
        return data
    name = json.dumps(asked).encode()
    if is_alias(sent):  # errors quote it too, and some of them in full
        in_full = name[1:-1] if "/" in asked else b"library/" + name[1:-1]
        data = data.replace(b".ai/" + sent.encode(), b".ai/" + in_full)
        return data.replace(sent.encode(), name[1:-1])
    field = rb'("model": ?)' + re.escape(json.dumps(sent).encode())
    return re.sub(field, lambda found: found[1] + name, data)
