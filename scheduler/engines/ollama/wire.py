"""Work as Ollama's requests, and its replies as events."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from scheduler.aliases import Json
from scheduler.engines.ollama.control_tokens import defused
from scheduler.engines.work import Embed, Generate, Prompt, Read, Reading, TokenOdds
from scheduler.errors import Fault, HotseatError

TOP_LOGPROBS = 20  # Ollama's cap
MOST_BRIEF_TOKENS = 32


def request(work: Read | Generate | Embed, control: Collection[str]) -> tuple[str, Json]:
    """The path and the body, without the model and its runner options."""
    if isinstance(work, Read):
        # Greedy, because a token that ends the text comes without log-probabilities.
        options = {"num_predict": 1, "temperature": 0}
        fields = {"logprobs": True, "top_logprobs": TOP_LOGPROBS, "options": options}
        return _prompted(work.prompt, control, fields | {"stream": False})
    if work.relayed:
        return work.relayed.path, {**work.relayed.body, "stream": not _is_brief(work)}
    assert isinstance(work, Generate)
    sampling = {name: value for name, value in asdict(work.sampling).items() if value is not None}
    del sampling["logit_bias"]
    # A request's `stop` replaces the model's own, so an empty one is left out.
    fields = {
        "options": sampling
        | {"num_predict": work.max_tokens or -1}
        | ({"stop": work.stop} if work.stop else {}),
        "logprobs": work.top_logprobs is not None,
        "top_logprobs": work.top_logprobs or 0,
        "stream": not _is_brief(work),
    }
    return _prompted(
        work.prompt, control, fields | ({"format": work.schema} if work.schema else {})
    )


def _is_brief(work: Generate | Embed) -> bool:
    """Any other reply is streamed from Ollama, which shows its progress and lets it be stopped."""
    if not isinstance(work, Generate) or work.is_streamed:
        return False
    return (work.max_tokens or math.inf) <= MOST_BRIEF_TOKENS


def _prompted(prompt: Prompt, control: Collection[str], fields: Json) -> tuple[str, Json]:
    messages = [
        {
            "role": message.role,
            "content": "".join(
                segment.text if segment.frame else defused(segment.text, control)
                for segment in message.segments
            ),
        }
        for message in prompt.messages
    ]
    if prompt.templated:
        return "/api/chat", fields | {"messages": messages, "think": False}
    text = "".join(message["content"] for message in messages)
    return "/api/generate", fields | {"prompt": text, "raw": True, "think": False}


def text_of(chunk: Mapping[str, Any]) -> str:
    return str(chunk.get("response") or chunk.get("message", {}).get("content") or "")


def odds_of(entry: Mapping[str, Any]) -> TokenOdds:
    piece = bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode()
    return TokenOdds(piece, entry["logprob"], tuple(map(odds_of, entry.get("top_logprobs") or ())))


def reading_of(reply: Mapping[str, Any], read: Read) -> Reading:
    """A label outside the listed tokens is less likely than all of them, but not impossible."""
    top = (reply.get("logprobs") or [{}])[0].get("top_logprobs") or []
    listed = [(entry["token"], math.exp(entry["logprob"])) for entry in top]
    seen = [sum(share for token, share in listed if token in label) for label in read.labels]
    if not any(seen):
        raise HotseatError(
            Fault.UNTRUSTED_READ,
            f"None of the labels is among the {len(listed)} likeliest tokens that Ollama listed. "
            "Reword the question, or check the model's `prompt`.",
        )
    least = max(min(share for _, share in listed), math.ulp(1))
    # Ollama computes in single precision, so a smaller remainder is rounding.
    unlisted = max(1 - sum(share for _, share in listed), 1e-6)
    missing = [label for label, share in enumerate(seen) if not share]
    guess = min(least, unlisted / (len(missing) or 1)) / 2
    return Reading(
        tuple(math.log(share or guess) for share in seen),
        {label: math.log(min(least * len(read.labels[label]), unlisted)) for label in missing},
    )
