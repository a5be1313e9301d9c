"""Finds out what Ollama would cut from a request's input, and refuses what must not be cut.

Ollama cuts silently, has no route that counts tokens, and lets only its own format forbid a cut.
"""

import string
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from scheduler.aliases import Json
from scheduler.core.tasks import Usage
from scheduler.engines.ollama.address import Address
from scheduler.engines.ollama.client import NOTHING_CUT, OllamaClient
from scheduler.engines.work import Cut, Relay
from scheduler.errors import Fault, HotseatError

CAN_FORBID_A_CUT = ("/api/generate", "/api/chat", "/api/embed")
CUT_SILENTLY = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages")
END_MARK_TOKENS = 2  # an embedder's marks count towards its context
LETTERS = string.ascii_letters.encode()
USUAL_LETTERS_PER_TOKEN = 3.5
TEMPLATE_TOKENS_PER_MESSAGE = 8
TEMPLATE_TOKENS = 128
OLDEST_MARK, NEWEST_MARK = "\ue000", "\ue001"  # for private use, so hardly in any text


def most_tokens(text: bytes, letters_per_token: float = 2) -> float:
    """More than real text comes to. Only random letters take more than a token for every two."""
    others = text.translate(None, LETTERS)
    return (len(text) - len(others)) / letters_per_token + len(others) - others.count(b" ")


def may_overflow(work: Relay, text: bytes, shared: int, last_tokens: float, context: int) -> bool:
    """`shared` is the length of the start that it shares with the last prompt."""
    if not work.prompt.messages:
        return False
    return min(_with_template(text), last_tokens + _with_template(text[shared:])) > context


def _with_template(text: bytes) -> float:
    return most_tokens(text) + TEMPLATE_TOKENS + TEMPLATE_TOKENS_PER_MESSAGE * text.count(b"\0")


@dataclass(frozen=True, slots=True)
class CutCheck:
    """Asks Ollama about one request, in ways that compute little or nothing."""

    client: OllamaClient
    work: Relay
    address: Address
    may_overflow: bool
    may_get_more_context: Callable[[], bool]  # if so, the request is made again after a load

    @property
    def can_forbid(self) -> bool:
        truncate = self.work.fields.get("truncate")
        return self.work.head.path in CAN_FORBID_A_CUT and isinstance(truncate, bool | None)

    async def in_advance(self) -> Cut | None:
        """For a format that cannot forbid a cut."""
        if self.work.head.path not in CUT_SILENTLY or not self.may_overflow:
            return None
        if (cut := await self._cut_of_chat()) and self.may_get_more_context():
            raise self._too_long()
        return self._allowed(cut)

    async def spare_a_doomed_batch(self) -> None:
        """Ollama computes all of a batch before it refuses one of its texts."""
        if self.work.embeds and len(self.work.prompt.messages) > 1 and self.may_overflow:
            text, cuts = self._longest_text(), self.work.fields.get("truncate") is not False
            is_likely = most_tokens(text.encode(), USUAL_LETTERS_PER_TOKEN) > self.address.context
            if cuts and is_likely and await self._is_too_long_to_embed(text):
                raise self._too_long()

    async def after_refusal(self, error: HotseatError) -> Cut | None:
        """Ollama has refused the request with cuts forbidden. This is what it will cut if let."""
        is_as_asked = self.work.fields.get("truncate") is False
        if error.fault is not Fault.PROMPT_TOO_LONG or self.may_get_more_context() or is_as_asked:
            raise error
        if self.work.embeds:
            return "end_of_input"
        if self.work.head.path == "/api/chat" and len(self.work.prompt.messages) > 1:
            return self._allowed(await self._cut_of_chat() or "oldest_turns")
        return self._allowed("part_of_prompt")

    async def in_hindsight(self, usage: Usage) -> Cut | None:
        context, work = self.address.context, self.work
        if not work.embeds:  # a reply that outgrows the context pushes out a part of its prompt
            is_one_prompt = work.head.path in (*CAN_FORBID_A_CUT, *CUT_SILENTLY)
            has_shifted = usage.prompt_tokens + usage.output_tokens > context + 1
            return "part_of_prompt" if is_one_prompt and has_shifted else None
        if work.head.path != "/v1/embeddings" or usage.prompt_tokens < context - END_MARK_TOKENS:
            return None
        if len(work.prompt.messages) > 1:
            is_suspect = most_tokens((text := self._longest_text()).encode()) > context
            if not (is_suspect and await self._is_too_long_to_embed(text)):
                return None
        return self._allowed("end_of_input")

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

    def _longest_text(self) -> str:
        texts = self.work.prompt.texts()
        return max(texts, key=lambda text: most_tokens(text.encode()), default="")

    async def _cut_of_chat(self) -> Cut | None:
        """Ollama renders a chat without the turns that do not fit, so marks show which those are.

        If it cannot render this one, the request itself will tell the caller why.
        """
        turns = [
            {"role": message.role, "content": "".join(part.text for part in message.segments)}
            for message in self.work.prompt.messages
            if message.role != Relay.TOOLS_ROLE
        ]
        system = [turn for turn in turns if turn["role"] == "system"]
        *older, newest = [turn for turn in turns if turn["role"] != "system"] or [_user("")]
        messages = [*system, _user(OLDEST_MARK), *older, _user(NEWEST_MARK), newest]
        body = {"messages": messages, "tools": self._tools(), "_debug_render_only": True}
        body |= {"stream": False, "options": {"num_predict": 1}}
        try:
            reply = await self.client.ask("/api/chat", self.address.onto(body), None)
        except HotseatError as error:
            if error.fault is Fault.ENGINE_AWAY:
                raise
            return None
        rendered = reply.get("_debug_info", {}).get("rendered_template", OLDEST_MARK)
        if OLDEST_MARK in rendered:
            return None
        if NEWEST_MARK in rendered:
            return "oldest_turns" if older else None
        # A template may leave all earlier turns out by itself.
        is_long = most_tokens(rendered.encode()) > self.address.context
        return "part_of_prompt" if is_long else None

    async def _is_too_long_to_embed(self, text: str) -> bool:
        try:
            body = self.address.onto({"input": text, "truncate": False})
            await self.client.ask("/api/embed", body, None)
        except HotseatError as error:
            return error.fault is Fault.PROMPT_TOO_LONG
        return False

    def _tools(self) -> list[Json]:
        """In Ollama's format, which is that of OpenAI's chat."""
        with suppress(TypeError, AttributeError, KeyError):
            return [_as_function(tool) for tool in self.work.fields["tools"]]
        return []


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def _as_function(tool: Any) -> Json:
    flat = {"name": tool.get("name"), "description": tool.get("description")}
    flat["parameters"] = tool.get("parameters") or tool.get("input_schema")
    return {"type": "function", "function": tool.get("function", flat)}
