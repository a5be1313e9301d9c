"""Passes on Ollama's reply to a relayed request. It is searched for a few fields, not parsed."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace

from pydantic_core import from_json

from scheduler.engines.ollama.client import OllamaResponse, fault_of
from scheduler.engines.work import RelayedError, ReplyHead, ReplyPiece
from scheduler.errors import Fault

STREAM_TYPES = ("application/x-ndjson", "text/event-stream")
OWN_HEADERS = re.compile(rb"connection|keep-alive|transfer-encoding|content-length|access-control-")
# The line that ends the text, in each format. Within a JSON string these quotes would be escaped.
ENDING = re.compile(
    rb'"done": ?true|"finish_reason": ?"|"type": ?"(message_delta|response\.(in)?completed?)"'
)
COUNTS = {
    "prompt_eval_count": (b"prompt_eval_count", b"prompt_tokens", b"input_tokens"),
    "prompt_eval_cached_count": (b"prompt_eval_cached_count",),
    "cached_apart": (b"cache_read_input_tokens",),  # not in Anthropic's `input_tokens`
    "eval_count": (b"eval_count", b"completion_tokens", b"output_tokens"),
    "prompt_eval_duration": (b"prompt_eval_duration",),
    "eval_duration": (b"eval_duration",),
    "total_duration": (b"total_duration",),
    "load_duration": (b"load_duration",),
}
USAGE = re.compile(
    rb'(?m)^data: [^\n]*"choices": ?\[\][^\n]*\n\n|, ?"usage": ?(null|{([^{}]|{[^{}]*})*})'
)
NUMBER = re.compile(rb" ?(\d{1,18})\b")


async def checked_head(
    response: OllamaResponse, rename: Callable[[bytes], bytes] = bytes
) -> ReplyHead:
    headers = ((name.lower(), value) for name, value in response.headers)
    passed = tuple(header for header in headers if not OWN_HEADERS.match(header[0]))
    is_stream = response.media_type.startswith(STREAM_TYPES)
    head = ReplyHead(response.status, passed, is_stream)
    if response.status >= 400:
        raise _error(head, rename(await response.read()))
    return head


async def pieces(
    response: OllamaResponse, rename: Callable[[bytes], bytes]
) -> AsyncIterator[ReplyPiece]:
    """A stream's lines as they come, and last of all, the rest from the line that ends its text."""
    head = await checked_head(response, rename)
    if not head.is_stream:
        data = rename(await response.read())
        is_object = data.startswith(b"{") and "json" in response.media_type
        yield ReplyPiece(head, data, is_last=True, object_end=_end(data) if is_object else None)
        return
    pending, object_end = bytearray(), None
    async for data in response.chunks:
        pending += data
        if object_end is None and b"\n" in data:
            length = pending.rindex(b"\n") + 1
            lines = rename(bytes(pending[:length]))
            start, object_end = _ending_in(lines)
            pending[:length] = lines[start:]
            if start:
                yield ReplyPiece(head, lines[:start])
    yield ReplyPiece(head, bytes(pending), is_last=True, object_end=object_end)


def without_usage(piece: ReplyPiece) -> ReplyPiece:
    """As OpenAI's stream is when it has not been asked for its counts of tokens."""
    if not piece.head.is_stream or b'"usage"' not in piece.data:
        return piece
    data = USAGE.sub(b"", piece.data)
    end = None if piece.object_end is None else _end(data.partition(b"\n")[0])
    return replace(piece, data=data, object_end=end)


def counts_in(data: bytes) -> dict[str, int]:
    """Under the names that Ollama's own format has for them."""
    counts = {}
    for name, keys in COUNTS.items():
        for key in (b'"%s":' % key for key in keys):
            if (at := data.rfind(key)) >= 0 and (found := NUMBER.match(data, at + len(key))):
                counts[name] = int(found[1])
                break
    if cached := counts.pop("cached_apart", 0):
        counts["prompt_eval_count"] = counts.get("prompt_eval_count", 0) + cached
        counts["prompt_eval_cached_count"] = cached
    return counts


def _ending_in(lines: bytes) -> tuple[int, int | None]:
    """Where the ending's line starts, and where in that line its object ends."""
    for found in ENDING.finditer(lines):
        start = lines.rfind(b"\n", 0, found.start()) + 1
        line = lines[start : lines.index(b"\n", found.end())]
        if b'"done":false' not in line:  # or the match was in a tool call's arguments
            return start, _end(line)
    return len(lines), None


def _end(data: bytes) -> int | None:
    """The closing brace of an object that has fields."""
    end = data.rfind(b"}")
    return end if end > 0 and b'"' in data else None


def _error(head: ReplyHead, data: bytes) -> RelayedError:
    message = data.decode(errors="replace")
    with suppress(ValueError, TypeError, KeyError):
        told = from_json(data)["error"]
        message = str(told["message"] if isinstance(told, dict) else told)
    fault = fault_of(head.status, message)
    is_bad_input = head.status == 500 and fault in (Fault.INVALID_REQUEST, Fault.PROMPT_TOO_LONG)
    fault = Fault.ENGINE_ERROR if fault is Fault.WORKER_DIED else fault
    return RelayedError(fault, message, head._replace(status=400) if is_bad_input else head, data)
