"""Sends a caller's request to Ollama, changed only so that nothing is reloaded or silently cut."""

import json
import re
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from functools import partial

from scheduler.aliases import Json
from scheduler.core.tasks import Usage
from scheduler.engines.ollama import replies, wire
from scheduler.engines.ollama.address import Address
from scheduler.engines.ollama.aliases import Aliases, is_alias
from scheduler.engines.ollama.client import NOTHING_CUT, OllamaClient
from scheduler.engines.ollama.details import ModelDetails
from scheduler.engines.ollama.overflow import OverflowProbe, most_tokens
from scheduler.engines.settings import ollama_name
from scheduler.engines.work import (
    USUAL_BYTES_PER_TOKEN,
    CallEvent,
    Cut,
    CutOff,
    Done,
    Relay,
    RelayedError,
    Step,
)
from scheduler.errors import Fault, HotseatError

CAN_FORBID_A_CUT = ("/api/generate", "/api/chat", "/api/embed")
TAKE_OPTIONS = (*CAN_FORBID_A_CUT, "/api/embeddings")
OPENAI_CHAT, OPENAI_COMPLETIONS = "/v1/chat/completions", "/v1/completions"
CUT_SILENTLY = (OPENAI_CHAT, OPENAI_COMPLETIONS, "/v1/responses", "/v1/messages")
# hotseat takes these in OpenAI's chat for a model in any engine. Ollama would ignore them there.
SAMPLING_EXTRAS = {"top_k": int, "min_p": int | float, "repeat_penalty": int | float}
END_MARK_TOKENS = 2  # an embedder's marks count towards its context


@dataclass(slots=True)
class Relaying:
    """One relayed request. A remote model has no details, and gets the request as it came."""

    client: OllamaClient
    aliases: Aliases
    work: Relay
    address: Address
    details: ModelDetails | None
    reused_share: float
    may_overflow: bool
    may_get_more_context: Callable[[], bool]  # if so, the request is made again after a load

    async def events(self) -> AsyncGenerator[CallEvent]:
        fields, cut = await self._addressed(), None
        forbids_cuts = self.work.fields.get("truncate") is False
        if self.details is None or not self.details.has_fixed_context:
            pass
        elif self.work.head.path not in CAN_FORBID_A_CUT:
            cut = await self._cut_in_advance()
        elif self.work.fields.get("truncate") in (None, True) or forbids_cuts:
            try:
                await self._spare_a_doomed_batch()
                async for event in self._send(fields | {"truncate": False}, None):
                    yield event
                return
            except HotseatError as error:
                if error.fault is not Fault.PROMPT_TOO_LONG:
                    raise
                if (
                    forbids_cuts and isinstance(error, RelayedError)
                ) or self.may_get_more_context():
                    raise
            cut = await self._cut_after_refusal()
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

    @property
    def _probe(self) -> OverflowProbe:
        return OverflowProbe(self.client, self.work, self.address)

    @property
    def _longest_text(self) -> str:
        return max(
            self.work.prompt.texts(), key=lambda text: most_tokens(text.encode()), default=""
        )

    async def _spare_a_doomed_batch(self) -> None:
        """Ollama computes all of a batch before it refuses one of its texts."""
        if self.work.embeds and len(self.work.prompt.messages) > 1 and self.may_overflow:
            text, cuts = self._longest_text, self.work.fields.get("truncate") is not False
            is_likely = len(text.encode()) / USUAL_BYTES_PER_TOKEN > self.address.context
            if cuts and is_likely and await self._probe.is_too_long_to_embed(text):
                raise self._too_long()

    async def _cut_in_advance(self) -> Cut | None:
        if self.work.head.path not in CUT_SILENTLY or not self.may_overflow:
            return None
        if (cut := await self._probe.cut_of_chat()) and self.may_get_more_context():
            raise self._too_long()
        return self._allowed(cut)

    async def _cut_after_refusal(self) -> Cut | None:
        if self.work.embeds:
            return "end_of_input"
        if self.work.head.path == "/api/chat" and len(self.work.prompt.messages) > 1:
            return self._allowed(await self._probe.cut_of_chat() or "oldest_turns")
        return self._allowed("part_of_prompt")

    def _allowed(self, cut: Cut | None) -> Cut | None:
        fields = self.work.fields
        allows_any = fields.get("truncate") is True or fields.get("truncation") == "auto"
        loses_newest = cut == "part_of_prompt" and not allows_any
        if loses_newest or (cut and fields.get("truncate") is False):
            raise self._too_long()
        return cut

    def _too_long(self) -> HotseatError:
        context = self.address.context
        message = f"The prompt is longer than the model's context of {context} tokens."
        return HotseatError(Fault.PROMPT_TOO_LONG, f"{message} {NOTHING_CUT}")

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
        cut = cut or await self._cut_in_hindsight(usage)
        yield Step(usage, cut=self._allowed(cut) if work.embeds else cut)
        yield Done(as_asked(piece))

    async def _cut_in_hindsight(self, usage: Usage) -> Cut | None:
        context, work = self.address.context, self.work
        if self.details is None or not self.details.has_fixed_context:
            return None
        if not work.embeds:  # a reply that outgrows the context pushes out a part of its prompt
            is_one_prompt = work.head.path in (*CAN_FORBID_A_CUT, *CUT_SILENTLY)
            has_shifted = usage.prompt_tokens + usage.output_tokens > context + 1
            return "part_of_prompt" if is_one_prompt and has_shifted else None
        if work.head.path in TAKE_OPTIONS or usage.prompt_tokens < context - END_MARK_TOKENS:
            return None
        if len(work.prompt.messages) == 1:
            return "end_of_input"
        is_suspect = most_tokens((text := self._longest_text).encode()) > context - END_MARK_TOKENS
        return (
            "end_of_input" if is_suspect and await self._probe.is_too_long_to_embed(text) else None
        )


def _in_ollamas_words(chat: Json) -> Json:
    """Ollama would ignore a limit or a system prompt that has OpenAI's newer name."""
    if chat.get("max_tokens") is None and chat.get("max_completion_tokens") is not None:
        chat = chat | {"max_tokens": chat["max_completion_tokens"]}
    if not isinstance(messages := chat.get("messages"), list):
        return chat
    return chat | {
        "messages": [
            one | {"role": "system"}
            if isinstance(one, dict) and one.get("role") == "developer"
            else one
            for one in messages
        ]
    }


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
