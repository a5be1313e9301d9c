"""hotseat's own work as Ollama's requests, and its replies as outcomes."""

import math
from collections.abc import Container, Mapping
from dataclasses import asdict
from typing import Any

from scheduler.aliases import Json
from scheduler.core.tasks import Usage
from scheduler.engines.ollama.control_tokens import defused
from scheduler.engines.ollama.details import ModelDetails
from scheduler.engines.protocol import JUDGMENTS_PATH
from scheduler.engines.work import Done, Embed, Generate, Prompt, Read, Reading, Step, Vectors
from scheduler.errors import Fault, HotseatError

TOP_LOGPROBS = 20  # Ollama's cap
NANOSECOND = 1e-9


def request(work: Read | Generate | Embed, control: Container[str]) -> tuple[str, Json]:
    """The path and the body, without the model and its runner options."""
    if isinstance(work, Embed):
        return "/api/embed", {"input": list(work.prompt.texts()), "truncate": work.truncate}
    if isinstance(work, Read):
        # Greedy, because a token that ends the text comes without log-probabilities.
        options = {"num_predict": 1, "temperature": 0}
        fields = {"logprobs": True, "top_logprobs": TOP_LOGPROBS, "options": options}
    else:  # only a profile's: a caller's generation is relayed
        sampling = asdict(work.sampling) | {"num_predict": work.max_tokens}
        fields = {
            "options": {key: value for key, value in sampling.items() if value not in (None, {})}
        }
    return _prompted(work.prompt, control, fields | {"stream": False, "truncate": False})


def load_request(details: ModelDetails) -> tuple[str, Json] | None:
    """None for a kind of model that we know no way to load. Its first call does that."""
    if details.embeds:
        return "/api/embed", {}
    if details.generates or "image" in details.capabilities:
        return "/api/generate", {"stream": False}
    question = {"type": "noul", "instructions": "Is it empty?"}
    return (
        (JUDGMENTS_PATH, {"state": ".", "questions": {"q": question}}) if details.decides else None
    )


def events(
    work: Read | Generate | Embed, reply: Mapping[str, Any], reused_share: float
) -> tuple[Step, Done]:
    if isinstance(work, Read):
        usage = usage_of({**reply, "eval_count": 0}, reused_share)
        return Step(usage), Done(_reading_of(reply, work))
    usage = usage_of(reply, reused_share)
    if isinstance(work, Generate):
        text = reply.get("response") or reply.get("message", {}).get("content", "")
        return Step(usage, text), Done("length" if reply.get("done_reason") == "length" else "stop")
    if "embeddings" not in reply:
        raise HotseatError(Fault.WORKER_DIED, "Ollama's reply has no embeddings.")
    return Step(usage), Done(Vectors(reply["embeddings"]))


def usage_of(last: Mapping[str, Any], reused_share: float) -> Usage:
    """Ollama counts cached tokens as evaluated. Only newer versions say how many they were."""
    prompt_tokens = last.get("prompt_eval_count", 0)
    reused = min(
        prompt_tokens, last.get("prompt_eval_cached_count", int(prompt_tokens * reused_share))
    )
    whole_ns = max(0, last.get("total_duration", 0) - last.get("load_duration", 0))
    return Usage(
        prompt_tokens - reused,
        reused,
        last.get("prompt_eval_duration", whole_ns) * NANOSECOND,
        last.get("eval_count", 0),
        last.get("eval_duration", 0) * NANOSECOND,
    )


def _prompted(prompt: Prompt, control: Container[str], fields: Json) -> tuple[str, Json]:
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


def _reading_of(reply: Mapping[str, Any], read: Read) -> Reading:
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
