"""What hotseat adds to a request that it relays to a real Ollama, on each route."""

import json
import tempfile
import time
from contextlib import contextmanager
from itertools import islice, permutations
from pathlib import Path
from statistics import median

import httpx

from benchmarks import systems
from benchmarks.command_line import run_figures
from scheduler.launch import launch, write_settings
from tests.support import ollama as support
from tests.support.prose import prose

LONG_REPLY_TOKENS = 64
PROMPT_WORDS = (50, 2500)
EMBEDDING_ROUTES = ("/api/embed", "/v1/embeddings")
TEXT_ROUTES = (
    *("/api/generate", "/api/chat", "/v1/chat/completions"),
    *("/v1/completions", "/v1/responses", "/v1/messages"),
)


def request(path, words, tokens, stream):
    text = f"{prose(words, 7)}\nContinue this story, at great length."
    body = {"model": "generator", "stream": stream}
    if path.startswith("/api"):
        body["options"] = {"num_predict": tokens, "temperature": 0}
    else:
        body |= {"max_output_tokens" if "responses" in path else "max_tokens": tokens}
        body["temperature"] = 0
    if path.endswith(("chat", "chat/completions", "messages")):
        return body | {"messages": [{"role": "user", "content": text}]}
    return body | {"input" if "responses" in path else "prompt": text}


@contextmanager
def three_ways(program):
    """The settings give a context, so the routes that cannot carry one go through a copy."""
    listen, context = f"127.0.0.1:{support.free_port()}", 4096
    table = {"engine": "ollama", "name": "generator", "context": context}
    with tempfile.TemporaryDirectory() as folder, support.serving(program, Path(folder)) as server:
        server.add("generator", systems.weights()["generator"])
        server.add_embedder("embedder")
        settings = {"models": {"generator": table}, "listen": listen, "ollama": {"url": server.url}}
        with launch(write_settings(Path(folder), settings)) as daemon:
            socket = httpx.HTTPTransport(uds=str(daemon.socket))
            yield {
                "port": httpx.Client(base_url=f"http://{listen}", trust_env=False, timeout=None),
                "socket": httpx.Client(base_url="http://localhost", transport=socket, timeout=None),
                "direct": server.http,
            }


def seconds(client, path, content, to_first):
    began_s = time.perf_counter()
    with client.stream("POST", path, content=content) as response:
        times_s = [time.perf_counter() - began_s for _ in response.raise_for_status().iter_raw()]
    return times_s[0 if to_first else -1]


def compare(clients, title, path, body, rounds, to_first=False):
    """In every order by turns, with the prompt cached, so that little else varies."""
    content, orders = json.dumps(body).encode(), list(permutations(clients)) * rounds
    for client in clients.values():
        seconds(client, path, content, to_first)
    taken = [
        {name: seconds(clients[name], path, content, to_first) for name in order}
        for order in islice(orders, rounds)
    ]
    direct_s = median(one["direct"] for one in taken)
    added_s = {
        name: median(one[name] - one["direct"] for one in taken) for name in ("port", "socket")
    }
    more = (f"{name} {s * 1e3:+.1f} ms ({s / direct_s:+.1%})" for name, s in added_s.items())
    print(f"{path}, {title}: direct {direct_s * 1e3:.1f} ms;", ", ".join(more), flush=True)


def first_token(ollama):
    with three_ways(ollama) as clients:
        for words in PROMPT_WORDS:
            for path in TEXT_ROUTES:
                body = request(path, words, 1, stream=True)
                compare(clients, f"{words} words", path, body, 36, to_first=True)


def long_reply(ollama):
    with three_ways(ollama) as clients:
        for path in TEXT_ROUTES:
            for stream in (True, False):
                body = request(path, PROMPT_WORDS[0], LONG_REPLY_TOKENS, stream)
                compare(clients, "streamed" if stream else "whole", path, body, 12)


def embeddings(ollama):
    with three_ways(ollama) as clients:
        for path in EMBEDDING_ROUTES:
            for texts, rounds in ((1, 60), (100, 12)):
                body = {"model": "embedder", "input": [prose(40, seed) for seed in range(texts)]}
                compare(clients, f"{texts} texts", path, body, rounds)


if __name__ == "__main__":
    run_figures(__doc__, (first_token, long_reply, embeddings), ollama="the program")
