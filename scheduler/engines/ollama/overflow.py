"""Finds out whether Ollama would cut a request's input.

It does so silently, has no route that counts tokens, and lets only its own format forbid a cut.
"""

import string
from contextlib import suppress
from typing import Any

from scheduler.aliases import Json
from scheduler.engines.ollama.address import Address
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.work import Cut, Relay
from scheduler.errors import Fault, HotseatError

LETTERS = string.ascii_letters.encode()
TEMPLATE_TOKENS_PER_MESSAGE = 8
TEMPLATE_TOKENS = 128
OLDEST_MARK, NEWEST_MARK = "\ue000", "\ue001"  # for private use, so hardly in any text


def most_tokens(text: bytes) -> int:
    """More than real text comes to. Only random letters take more than a token for every two."""
    others = text.translate(None, LETTERS)
    return (len(text) - len(others)) // 2 + len(others) - others.count(b" ")


def may_overflow(work: Relay, text: bytes, shared: int, last_tokens: float, context: int) -> bool:
    """`shared` is the length of the start that it shares with the last prompt."""
    if not work.prompt.messages:
        return False
    return min(_with_template(text), last_tokens + _with_template(text[shared:])) > context


def _with_template(text: bytes) -> int:
    return most_tokens(text) + TEMPLATE_TOKENS + TEMPLATE_TOKENS_PER_MESSAGE * text.count(b"\0")


class OverflowProbe:
    """Asks Ollama about one request, in ways that compute little or nothing."""

    def __init__(self, client: OllamaClient, work: Relay, address: Address) -> None:
        self._client, self._work, self._address = client, work, address

    async def cut_of_chat(self) -> Cut | None:
        """Ollama renders a chat without the turns that do not fit, so marks show which those are.

        If it cannot render this one, the request itself will tell the caller why.
        """
        turns = [
            {"role": message.role, "content": "".join(part.text for part in message.segments)}
            for message in self._work.prompt.messages
            if message.role != Relay.TOOLS_ROLE
        ]
        system = [turn for turn in turns if turn["role"] == "system"]
        *older, newest = [turn for turn in turns if turn["role"] != "system"] or [_user("")]
        messages = [*system, _user(OLDEST_MARK), *older, _user(NEWEST_MARK), newest]
        body = {"messages": messages, "tools": self._tools(), "_debug_render_only": True}
        body |= {"stream": False, "options": {"num_predict": 1}}
        try:
            reply = await self._client.ask("/api/chat", self._address.onto(body), None)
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
        is_long = most_tokens(rendered.encode()) > self._address.context
        return "part_of_prompt" if is_long else None

    async def is_too_long_to_embed(self, text: str) -> bool:
        try:
            body = self._address.onto({"input": text, "truncate": False})
            await self._client.ask("/api/embed", body, None)
        except HotseatError as error:
            return error.fault is Fault.PROMPT_TOO_LONG
        return False

    def _tools(self) -> list[Json]:
        """In Ollama's format, which is that of OpenAI's chat."""
        with suppress(TypeError, AttributeError, KeyError):
            return [_as_function(tool) for tool in self._work.fields["tools"]]
        return []


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def _as_function(tool: Any) -> Json:
    flat = {"name": tool.get("name"), "description": tool.get("description")}
    flat["parameters"] = tool.get("parameters") or tool.get("input_schema")
    return {"type": "function", "function": tool.get("function", flat)}
