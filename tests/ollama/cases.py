"""Requests to every route of Ollama's router, good and bad, for the differential test.

They run in order, and leave Ollama's models as they found them.
"""

import hashlib
import json
from base64 import b64encode
from dataclasses import dataclass, field

from tests.support.prose import prose

GREEDY = {"temperature": 0, "num_predict": 5}
HELLO = [{"role": "user", "content": "Name a colour."}]
WEATHER = [{"role": "user", "content": "What is the weather in Paris?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FLAG = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
REPEATING = {"type": "string", "pattern": "^(\u00e9){200}$"}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
PICTURE = b64encode(b"\x89PNG" + bytes(20)).decode()
PHOTO = b64encode(bytes(7 << 20)).decode()
LONG = prose(400, 0)
LONG_CHAT = [
    {"role": "system", "content": "Be brief."},
    *({"role": role, "content": prose(90, 1)} for role in ("user", "assistant") * 2),
    *HELLO,
]
BLOB = b"not a model"
DIGEST = f"sha256:{hashlib.sha256(BLOB).hexdigest()}"


@dataclass
class Case:
    route: str
    body: object = None
    differs: str | None = None  # the row of the manual's list that allows another reply
    status: int | None = None  # which is then this
    cut: str | None = None
    more: dict = field(default_factory=dict)

    def send(self, http):
        method, path = self.route.split()
        is_raw = self.body is None or isinstance(self.body, bytes)
        content = self.body if is_raw else json.dumps(self.body)
        return http.request(method, path, content=content, **self.more)

    def __str__(self):
        return f"{self.route} {str(self.body)[:200]}"


def post(path, model="writer:small", differs=None, status=None, cut=None, **body):
    return Case(f"POST {path}", {"model": model, **body}, differs, status, cut)


def both_ways(path, **body):
    return [post(path, stream=stream, **body) for stream in (False, True)]


def own_format():
    yield post("/api/generate")
    yield post("/api/chat", messages=[], keep_alive="10m")
    generate = {"prompt": "Name a colour.", "options": GREEDY}
    yield from both_ways("/api/generate", system="Be brief.", logprobs=True, **generate)
    yield from both_ways("/api/chat", messages=HELLO, options=GREEDY, think=False, future="field")
    yield post("/api/generate", prompt="1, 2, 3,", raw=True, options=GREEDY | {"stop": ["5"]})
    yield post("/api/generate", format=FLAG, stream=False, **generate)
    yield post("/api/generate", template="{{ .Prompt }} Red,", **generate)
    yield post("/api/generate", context=[1, 4093, 198], stream=False, **generate)
    yield post("/api/generate", prompt="A half: \ud83d", options=GREEDY | {"mirostat": 0})
    yield post("/api/generate", " Library/Writer:Small ", **generate)
    yield post("/api/generate", "writer:small:local", stream=False, **generate)
    yield Case("POST /api/generate", {"Model": "writer:small", "PROMPT": "Hi", "Options": GREEDY})
    yield Case("POST /api/generate", b' {"model": "writer:small", "stream": false} and more')
    begun = {"role": "assistant", "content": "Two rivers are: 1. Nile 2."}
    yield post("/api/chat", messages=[*HELLO, begun], options=GREEDY)
    yield post("/api/chat", messages=[HELLO[0] | {"images": [PHOTO]}], options=GREEDY)
    yield from both_ways("/api/chat", model="caller", messages=WEATHER, tools=[TOOL])
    yield from both_ways("/api/chat", model="thinker", messages=HELLO, options=GREEDY)
    yield post("/api/chat", "narrow", messages=HELLO, options={"num_predict": 5, "seed": 1})
    for stream in (False, True):  # it ends with no `done`
        endless = {"options": {"temperature": 0, "repeat_penalty": 1}, "stream": stream}
        yield post("/api/generate", prompt="\n" * 40, raw=True, format=REPEATING, **endless)
    for bad in ({"think": True}, {"think": "wow"}, {"suffix": "x"}, {"keep_alive": "soon"}):
        yield post("/api/generate", **generate | bad)
    for bad in ({"images": ["not base64"]}, {"top_logprobs": 21}, {"options": 3}, {"prompt": 3}):
        yield post("/api/generate", **generate | bad)
    yield post("/api/chat", messages=HELLO, tools=[TOOL])
    yield post("/api/chat", messages="Hello.")
    for bad in ({"format": "xml"}, {"format": {"type": "no"}}, {"template": "{{ .Open"}):
        yield post("/api/generate", differs="Errors", status=400, **generate | bad)
    yield post("/api/chat", differs="Errors", status=400, messages=HELLO, options={"stop": "x"})
    yield post("/api/chat", differs="Errors", status=400, Model="other", messages=[])


def openai_format():
    chat = {"temperature": 0, "max_tokens": 5, "messages": HELLO}
    path, usage = "/v1/chat/completions", {"include_usage": True}
    yield from both_ways(path, logprobs=True, top_logprobs=1, **chat)
    yield post(path, stream=True, stream_options=usage, n=3, logit_bias={"1": 5}, **chat)
    parts = [{"type": "text", "text": "Name a"}, {"type": "text", "text": "river"}]
    parts += [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}}]
    yield post(path, **chat | {"messages": [{"role": "user", "name": "Al", "content": parts}]})
    schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": FLAG}}
    yield post(path, response_format=schema, **chat)
    yield from both_ways(path, model="caller", messages=WEATHER, tools=[TOOL], temperature=0)
    yield post(path, "thinker", **chat)
    yield post(path, "thinker", reasoning_effort="none", **chat)
    yield post(path, "thinker", reasoning_effort="high", stream=True, **chat)
    for seed in (1, 2):
        yield post(path, "narrow", messages=HELLO, max_tokens=5, seed=seed)
    limits = {"messages": WEATHER, "temperature": 0, "max_completion_tokens": 1, "stop": ["is"]}
    yield post(path, differs="OpenAI's chat", status=200, **limits)
    for bad in ({"messages": []}, {"reasoning_effort": "wow"}, {"tools": [TOOL]}, {"stop": 3}):
        yield post(path, **chat | bad)
    yield from both_ways("/v1/completions", prompt="Name a colour.", temperature=0, max_tokens=5)
    yield post("/v1/completions", prompt=["two", "prompts"])
    response = {"input": "Name a colour.", "temperature": 0, "max_output_tokens": 5}
    yield from both_ways("/v1/responses", instructions="Be brief.", **response)
    flat = {"type": "function", **TOOL["function"]}
    yield post("/v1/responses", "caller", input=WEATHER, tools=[flat], temperature=0)
    yield post("/v1/responses", input=3)
    yield post("/v1/images/generations", prompt="")
    yield post("/v1/images/edits", prompt="A cat.")
    sound = {"files": {"file": ("a.wav", b"RIFF" + bytes(40))}}
    yield Case("POST /v1/audio/transcriptions", more=sound | {"data": {"model": "caller"}})
    yield Case("POST /v1/audio/transcriptions", None, "Errors", 400, more=sound)


def anthropic_format():
    message = {"temperature": 0, "max_tokens": 5, "messages": HELLO}
    yield from both_ways("/v1/messages", system="Be brief.", **message)
    tools = [{"name": "weather", "input_schema": CITY}]
    calling = {"messages": WEATHER, "max_tokens": 50, "tools": tools}
    yield from both_ways("/v1/messages", model="caller", **message | calling)
    yield post("/v1/messages?beta=true", "thinker", thinking={"type": "enabled"}, **message)
    yield post("/v1/messages", messages=HELLO)
    yield post("/v1/messages/count_tokens", "other", messages=HELLO)


def embeddings():
    texts = ["The harbour is frozen.", "word " * 750]
    for path in ("/api/embed", "/v1/embeddings"):
        yield post(path, "embedder", input=texts[0], dimensions=8)
        yield post(path, "embedder", input=texts, cut="end_of_input")
        yield post(path, "embedder", input=texts[1], cut="end_of_input")
        yield post(path, "embedder", input=["word " * 300] * 2)
        yield post(path, "embedder", input=[1, 2])
        yield post(path, "embedder", input=[])
    yield post("/api/embed", "embedder", input=texts, truncate=False)
    yield post("/v1/embeddings", "embedder", input="a", encoding_format="base64")
    yield post("/api/embeddings", "embedder", prompt=texts[0])
    yield post("/api/embeddings", "embedder", "Errors", 400, prompt=texts[1])
    yield post("/api/chat", "embedder", messages=HELLO)
    yield post("/api/embed", input="a")


def overflows():
    """`cramped` has a context of 256."""
    one = {"temperature": 0, "num_predict": 1}
    refused = {"model": "cramped", "differs": "Cuts", "status": 400}
    long = [*HELLO, {"role": "assistant", "content": "Red."}, {"role": "user", "content": LONG}]
    yield post("/api/chat", "cramped", messages=LONG_CHAT, options=one, cut="oldest_turns")
    yield post("/api/chat", "cramped", messages=LONG_CHAT, options=one, truncate=False)
    for path in ("/v1/chat/completions", "/v1/messages"):
        chat = {"max_tokens": 1, "temperature": 0}
        yield post(path, "cramped", messages=LONG_CHAT, cut="oldest_turns", stream=True, **chat)
        yield post(path, "cramped", messages=LONG_CHAT[-3:], **chat)
    allowed = {"prompt": LONG, "options": one, "truncate": True}
    yield post("/api/generate", "cramped", cut="part_of_prompt", **allowed)
    yield post("/api/generate", prompt=LONG, options=one, **refused)
    yield post("/api/chat", messages=long, options=one, **refused)
    for path in ("/v1/chat/completions", "/v1/messages"):
        yield post(path, messages=long, max_tokens=1, **refused)
    yield post("/v1/completions", prompt=LONG, max_tokens=1, **refused)
    yield post("/v1/responses", input=LONG, max_output_tokens=1, **refused)


def managing(registry):
    for path in ("/", "/api/version", "/api/status", "/v1/models/other", "/api/chat", "/nothing"):
        yield from (Case(f"{method} {path}") for method in ("GET", "HEAD"))
    yield from (Case(f"GET {path}") for path in ("/api/tags", "/v1/models"))
    yield Case("HEAD /api/tags")
    yield Case("POST /api/show", {"model": "", "name": "caller", "system": "Be brief."})
    yield post("/api/show", "embedder")
    yield Case("POST /api/show", {}, "Errors", 400)
    yield from (
        Case(f"{how} /api/blobs/{DIGEST}", BLOB * (how == "POST")) for how in ("POST", "HEAD")
    )
    yield Case(f"POST /api/blobs/sha256:{'0' * 64}", BLOB)
    yield Case(f"HEAD /api/blobs/sha256:{'0' * 64}")
    yield from both_ways("/api/create", model="made", system="Be kind.", **{"from": "narrow"})
    yield post("/api/create", "made", stream=False)
    far = f"{registry}/team/made:latest"
    yield Case("POST /api/copy", {"source": "made", "destination": far})
    yield Case("POST /api/copy", {"source": "absent", "destination": "b"})
    yield post("/api/push", far, insecure=True, stream=False)
    yield Case("DELETE /api/delete", {"name": far})
    yield from both_ways("/api/pull", model=far, insecure=True)
    yield from both_ways("/api/pull", model=f"{registry}/team/absent", insecure=True)
    yield post("/api/chat", far, messages=HELLO, options=GREEDY)
    for name in (far, "made", "made"):
        yield Case("DELETE /api/delete", {"model": name})
    for route in ("POST /api/me", "POST /api/signout", "DELETE /api/user/keys/a"):
        yield Case(route)
    for name in ("web_search", "web_fetch"):
        yield Case(f"POST /api/experimental/{name}", {"query": "a"})


def bad_bodies():
    asked = {"messages": HELLO, "max_tokens": 1, "input": "a", "prompt": "a"}
    own = ("/api/generate", "/api/chat", "/api/embed", "/api/embeddings")
    others = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses")
    for path in (*own, *others, "/v1/messages"):
        for body in (b"", b"{", b"[]", {"model": 3}, asked | {"model": ""}):
            yield Case(f"POST {path}", body)
        yield post(path, "absent", "Errors", 404, **asked)
        yield post(path, "big:cloud", "Cloud models", 403, **asked)
    yield post("/api/show", "absent", "Errors", 404)
    yield Case("GET /v1/models/absent", None, "Errors", 404)
    yield Case("GET /api/tags", None, "Web pages", 403, more={"headers": {"origin": "app://a"}})
    yield Case(
        "POST /api/chat",
        b'{"model": "a", "b": %s}' % (b"[" * 99_000 + b"]" * 99_000),
        "Limits",
        413,
    )


def last():
    """Ollama alone would reload or unload for these."""
    options = GREEDY | {"num_batch": "many"}
    yield post("/api/chat", "caller", "Runner options", 200, messages=HELLO, options=options)
    yield post("/api/generate", keep_alive=0)
    yield post("/api/chat", keep_alive="0s")
    yield Case("GET /api/ps", None, "`keep_alive`", 200)


def every_case(registry):
    groups = own_format(), openai_format(), anthropic_format(), embeddings(), overflows()
    return [case for group in (*groups, managing(registry), bad_bodies(), last()) for case in group]
