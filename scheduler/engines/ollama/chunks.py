"""Puts the chunks of a reply in Ollama's format together."""

from collections.abc import Mapping, Sequence
from typing import Any


def joined(chunks: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Texts and lists add up, and of the rest the last stands."""
    whole: dict[str, Any] = {}
    for name in dict.fromkeys(name for chunk in chunks for name in chunk):
        parts = [chunk[name] for chunk in chunks if chunk.get(name) is not None]
        if name == "message":
            whole[name] = joined(parts)
        elif name in ("response", "content", "thinking"):
            whole[name] = "".join(parts)
        elif name in ("logprobs", "tool_calls", "images"):
            whole[name] = [item for part in parts for item in part]
        elif parts:
            whole[name] = parts[-1]
    return whole
