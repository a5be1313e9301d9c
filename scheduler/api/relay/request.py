"""Reads the little that hotseat needs of a request that it relays, in any of Ollama's formats.

Nothing is validated here: Ollama refuses what is wrong, in its own words.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from starlette.requests import Request

from scheduler.aliases import Json
from scheduler.api.requests import BETWEEN_TEXTS, keep_alive_seconds
from scheduler.engines.work import LoadWish, Message, Prompt, Relay, RequestHead, Segment
from scheduler.errors import Fault, HotseatError, invalid

# Ollama takes a key in any case, so these are put in one.
READ_KEYS = {
    *("model", "name", "destination", "options", "keep_alive", "shift", "runner", "truncate"),
    *("stream", "system", "instructions", "tools", "messages", "input", "prompt", "max_tokens"),
}
OWN_HEADERS = re.compile(
    rb"(host|origin|connection|keep-alive|upgrade|expect|te|(transfer|accept|content)-encoding)$"
)
FORM_MODEL = re.compile(
    rb'(?i)(disposition: *form-data; *name="?model"?\r\n(?:.+\r\n){0,8}?\r\n)(.{0,999})(?=\r\n)'
)
EMBEDDING_PATHS = ("/api/embed", "/api/embeddings", "/v1/embeddings")
STREAMING_PATHS = ("/api/generate", "/api/chat")  # unless they are told not to
TEXT_KEYS = ("text", "content", "output", "tool_calls", "function", "arguments")
DEEPEST_TEXT = 6
LARGEST_COUNT = 1 << 31


def head_of(request: Request, *, same_length: bool = False) -> RequestHead:
    headers = tuple(
        (name, value)
        for name, value in request.headers.raw
        if not OWN_HEADERS.match(name) and (same_length or name != b"content-length")
    )
    return RequestHead(
        request.method, request.scope["path"], request.scope["query_string"], headers
    )


@dataclass(frozen=True, slots=True)
class CallerRequest:
    """A request to one of Ollama's routes. `fields` is empty unless it is an object or a form."""

    head: RequestHead
    fields: Json
    data: bytes  # as it came, if there are no fields or it is a form
    is_form: bool = False

    @classmethod
    def of(cls, request: Request, data: bytes) -> Self:
        head = head_of(request)
        is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
        if fields := _object_in(data):
            return cls(head, fields, b"")
        if not is_form:
            return cls(head, {}, data)
        if not (found := FORM_MODEL.search(data)):
            raise invalid("model is required")
        return cls(
            head._replace(query=b""), {"model": found[2].decode(errors="replace")}, data, True
        )

    def text(self, *keys: str) -> str | None:
        """The first of these fields that is a string with something in it."""
        values = (self.fields.get(key) for key in keys)
        return next((_valid(one) for one in values if one and isinstance(one, str)), None)

    def body(self, **changes: str) -> bytes:
        return self.data or (json.dumps(self.fields | changes).encode() if self.fields else b"")

    @property
    def keep_alive_s(self) -> float | None:
        with suppress(ValueError):
            return keep_alive_seconds(self.fields.get("keep_alive"))
        return None

    @property
    def only_loads(self) -> bool:
        asked = self.fields.get("messages" if self.head.path == "/api/chat" else "prompt")
        return self.head.path in STREAMING_PATHS and asked in (None, "", [])

    def to_work(self, name: str, is_plain_text: bool) -> Relay:
        fields, path = self.fields, self.head.path
        options = fields.get("options") if path.startswith("/api/") else None
        options = options if isinstance(options, dict) else {}
        limits = (
            fields.get(f"max_{key}") for key in ("tokens", "completion_tokens", "output_tokens")
        )
        max_tokens = next(filter(None, map(_count, (options.get("num_predict"), *limits))), None)
        if (embeds := path in EMBEDDING_PATHS) or self.only_loads or "questions" in fields:
            max_tokens = 1
        is_streamed = path in STREAMING_PATHS if fields.get("stream") is None else fields["stream"]
        turns = self._texts() if embeds else self._turns()
        return Relay(
            self.head,
            {key: value for key, value in fields.items() if key != "hotseat"},
            name,
            Prompt(tuple(Message(role, (Segment(_valid(text)),)) for role, text in turns)),
            partial(_form_for, self.data) if self.is_form else None,
            embeds,
            max_tokens,
            silent_tokens=0 if is_streamed and not fields.get("tools") else max_tokens,
            wish=LoadWish(_count(options.get("num_ctx")), self.text("runner")),
            keep_alive_s=self.keep_alive_s,
            is_plain_text=is_plain_text,
        )

    def _texts(self) -> Iterator[tuple[str, str]]:
        given = self.fields.get("input") or self.fields.get("prompt")
        texts = given if isinstance(given, list) else [given]
        return (("user", text) for text in texts if isinstance(text, str))

    def _turns(self) -> Iterator[tuple[str, str]]:
        fields = self.fields
        if system := _text_in(fields.get("system") or fields.get("instructions")):
            yield "system", system
        if fields.get("tools"):
            yield Relay.TOOLS_ROLE, json.dumps(fields["tools"], ensure_ascii=False)
        given = fields.get("messages") or fields.get("input") or fields.get("prompt") or []
        for turn in given if isinstance(given, list) else [given]:
            role = str(turn.get("role")).lower() if isinstance(turn, dict) else "user"
            role = "system" if role == "developer" else role
            yield role if role in ("system", "assistant") else "user", _text_in(turn)


def _object_in(data: bytes) -> Json:
    """As Ollama reads it, which replaces bad bytes and ignores what follows the first value."""
    try:
        value, _ = json.JSONDecoder().raw_decode(data.decode(errors="replace").lstrip())
    except json.JSONDecodeError:
        return {}
    except (RecursionError, ValueError):
        raise HotseatError(
            Fault.TOO_LARGE, "The body is nested too deep, or a number in it is too long."
        ) from None
    fields: Json = {}
    for key, one in value.items() if isinstance(value, dict) else ():
        key = key.casefold() if key.casefold() in READ_KEYS else key
        if fields.setdefault(key, one) is not one and fields[key] != one:
            raise invalid(f"The body has `{key}` twice, in different letter case. Give it once.")
    return fields


def _text_in(content: Any, depth: int = 0) -> str:
    """Images are left out, and so is earlier thinking, as templates leave it out."""
    if isinstance(content, str):
        return content
    if isinstance(content, dict):
        content = [content[key] for key in TEXT_KEYS if key in content]
    if not isinstance(content, list) or depth > DEEPEST_TEXT:
        return ""
    return BETWEEN_TEXTS.join(filter(None, (_text_in(part, depth + 1) for part in content)))


def _valid(text: str) -> str:
    """A client that cuts text by length can leave half of a surrogate pair."""
    return text.encode(errors="replace").decode()


def _count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < LARGEST_COUNT else 0


def _form_for(data: bytes, model: str) -> bytes:
    return FORM_MODEL.sub(lambda found: found[1] + model.encode(), data)
