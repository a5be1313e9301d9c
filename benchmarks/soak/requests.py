"""What the clients send, and how a reply ended."""

import json
from random import Random

from scheduler.aliases import Json
from tests.support.daemons import chat

JUDGE, CHAT, STORE = "/v1/systemone", "/v1/chat/completions", "/hotseat/jobs"
SYSTEM = "You keep a ship's log. " + "Write each entry in plain words, and keep it short. " * 4
THINGS = ("Bread", "A storm", "The goal", "Soup", "A violin", "Rain", "An oven", "The tax")
SHARES = {"named": 15, "auto": 10, "lasting": 25, "chat": 20, "streamed": 15, "ollama": 15}
READERS = {"judge": 6, "writer": 3, "sliding": 1}  # a random model's read is an untrusted one
WRITERS = {"sliding": 4, "recurrent": 4, "judge": 1, "writer": 1}
URGENT = {"priority": "interactive"}
# Its reply is larger than the socket's buffer.
UNREAD_STREAM = chat(model="recurrent", stream=True, max_tokens=200, logprobs=True, top_logprobs=20)


def pick(random: Random, weights: dict[str, int]) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


def judgment(model: str, random: Random, **options: object) -> Json:
    return {
        "model": model,
        "state": f"{random.choice(THINGS)}, {random.randrange(100_000)}.",
        "questions": {"q": {"type": "noul", "instructions": "Is this about food?"}},
        "hotseat": options,
    }


def request(kind: str, number: int, random: Random) -> tuple[str, Json]:
    options: Json = {"priority": pick(random, {"interactive": 1, "normal": 8, "background": 1})}
    if random.random() < 0.1:
        options["deadline_s"] = random.choice([0.05, 1, 10])
    if kind in ("named", "auto", "lasting"):
        body = judgment("auto" if kind == "auto" else pick(random, READERS), random, **options)
        if kind == "lasting":
            return STORE, {"requests": [body], "batch": "soak", "offset": number}
        return JUDGE, body
    text = f"{random.choice(THINGS)}, {number}."
    body = chat(text, model=pick(random, WRITERS), hotseat=options)
    body["messages"].insert(0, {"role": "system", "content": SYSTEM})
    tokens = random.randint(1, 4)
    if kind == "ollama":
        streams = random.random() < 0.5
        return "/api/chat", body | {"stream": streams, "options": {"num_predict": tokens}}
    return CHAT, body | {"stream": kind == "streamed", "max_tokens": tokens}


def ending(text: str) -> str:
    """`done`, or the type of the error, from any route's reply, whole or streamed."""
    lines = [line.removeprefix("data: ") for line in text.split("\n") if line]
    if lines[-1] == "[DONE]":
        return "done"
    match json.loads(lines[-1]):
        case {"error_type": fault} | {"error": {"code": fault}} | {"detail": {"error_type": fault}}:
            return str(fault)
        case {"detail": [_, *_]}:
            return "invalid_request"
        case {"hotseat": _} | {"jobs": _} | {"finished": _} | {"cancelled": _} | {"deleted": _}:
            return "done"
    return "a reply with no end"


def outcome_of(stored: Json) -> str:
    """A lasting job's state, or the type of its error."""
    return str(stored.get("error", {}).get("error_type", stored["state"]))
