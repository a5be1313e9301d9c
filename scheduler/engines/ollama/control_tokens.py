"""Keeps a caller's text from being read as control tokens, which Ollama does to any prompt.

A vocabulary is tens of megabytes of JSON, so a child process reads it.
"""

import asyncio
import json
import re
import sys
from collections.abc import Container
from typing import Any

from scheduler.aliases import Json
from scheduler.engines.ollama.client import OllamaClient

CANDIDATE = re.compile(r"[<\[\u3008][^\s<>\[\]\u3008\u3009]{1,60}[>\]\u3009]")
BREAK = "\u200b"  # a space of no width
PROMPT_KEYS = {"system", "instructions", "messages", "input", "prompt"}
UNKNOWN, CONTROL, ADDED = 2, 3, 4
# Added tokens are also ordinary words, such as HTML tags.
STRUCTURAL = re.compile(r"[|\uff5c]|think|turn|tool")


class Lookalikes:
    """Stands for the control tokens of a model whose vocabulary Ollama does not show, as in MLX.

    Those in square brackets are in capitals, such as [INST]. So a[i] and [1] stay as they are.
    """

    def __contains__(self, spelling: object) -> bool:
        return bool(re.match(r"[^\[].*[^\W\d]|\[/?\w*[A-Z]{3}|.*\|", str(spelling)))


def defused(text: str, control: Container[str]) -> str:
    def split(found: re.Match[str]) -> str:
        return found[0][0] + BREAK + found[0][1:] if found[0] in control else found[0]

    return CANDIDATE.sub(split, text)


def all_defused(fields: Json, control: Container[str]) -> Json:
    """In every text of a request's prompt, in any format."""

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(one) for key, one in value.items()}
        if isinstance(value, list):
            return list(map(within, value))
        return defused(value, control) if isinstance(value, str) else value

    return fields | {key: within(fields[key]) for key in fields.keys() & PROMPT_KEYS}


async def control_tokens(client: OllamaClient, model: str) -> Container[str]:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__, client.url, model),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        close_fds=False,
    )
    output, _ = await child.communicate()
    if child.returncode:
        raise client.away(f"it did not give the vocabulary of {model}")
    return frozenset(json.loads(output)) or Lookalikes()


async def _main(url: str, model: str) -> None:
    client = OllamaClient(url)
    shown = await client.ask("/api/show", {"model": model, "verbose": True}, timeout_s=60)
    await client.close()
    facts = shown.get("model_info") or {}
    texts, kinds = (facts.get(f"tokenizer.ggml.{key}") or () for key in ("tokens", "token_type"))
    control = [
        text
        for text, kind in zip(texts, kinds, strict=False)
        if kind in (UNKNOWN, CONTROL) or (kind == ADDED and STRUCTURAL.search(text))
    ]
    json.dump(control, sys.stdout)


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
