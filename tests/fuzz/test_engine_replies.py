"""Whatever an engine sends, in whatever pieces, ends in an answer or a typed error."""

import asyncio
import itertools
import json
import math
from contextlib import suppress
from statistics import mean

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.engines.llamacpp.text import TextStream
from scheduler.engines.ollama import details
from scheduler.engines.ollama.calls import OllamaCall
from scheduler.engines.ollama.client import OllamaClient
from scheduler.engines.ollama.inventory import Inventory
from scheduler.engines.work import Done, Embed, Reading, TokenOdds
from scheduler.errors import HotseatError
from scheduler.memory.sensor import Sensor
from tests.support.engines import chat, read
from tests.support.fuzz import altered, damaged, quick, spliced

TOP = [{"token": "Yes", "logprob": -0.5, "bytes": [89]}, {"token": "x", "logprob": -2}]
LAST = {
    "done": True,
    "message": {"content": "Yes"},
    "logprobs": [{"token": "Yes", "logprob": -0.5, "top_logprobs": TOP}],
    "embeddings": [[0.5]],
    "prompt_eval_count": 9,
    "eval_count": 1,
    "total_duration": 5,
}
SHAPE = {"context_length": 512, "block_count": 2, "embedding_length": 64}
SHAPE |= {f"attention.{key}": 4 for key in ("head_count", "head_count_kv", "key_length")}
SHOWN = {
    "capabilities": ["completion"],
    "modelfile": "FROM /weights",
    "parameters": "num_ctx 2048",
    "model_info": {"general.architecture": "a"} | {f"a.{key}": n for key, n in SHAPE.items()},
}
LISTED = {"version": "0.20.7", "models": [{"name": "m", "digest": "d", "size": 9, "size_vram": 0}]}
WORKS = [read("A post."), chat("Hello."), Embed(chat("Hello.").prompt, False, None, None)]


def replies(document):
    encoded = altered(document).map(lambda one: json.dumps(one).encode())
    return encoded | damaged(json.dumps(document).encode())


def in_pieces(data, cuts):
    edges = [0, *sorted(cuts), len(data) + max(cuts, default=0)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def server_that_sends(*pieces):
    async def body():
        for piece in pieces:
            yield piece

    server = OllamaClient("http://ollama")
    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=body()))
    server._http = httpx.AsyncClient(base_url=server.url, transport=transport)
    return server


def finish(coroutine):
    with suppress(HotseatError):
        return asyncio.run(asyncio.wait_for(coroutine, 60))
    return None


async def listed(events):
    return [event async for event in events]


@quick(100)
@given(st.lists(st.text(), max_size=4), st.sampled_from(["\n", "\r\n", "\n\n"]), st.data())
def test_lines_arrive_whole_however_they_are_split(texts, ending, data):
    chunks = [{"response": text} for text in texts]
    sent = ending.join(json.dumps(chunk, ensure_ascii=False) for chunk in chunks).encode()
    pieces = in_pieces(sent, data.draw(st.lists(st.integers(0, len(sent)))))
    assert finish(listed(server_that_sends(*pieces).stream("/", {}))) == chunks


def test_a_well_formed_reply_is_taken():
    reply = json.dumps(LAST).encode()
    calls = (OllamaCall(server_that_sends(reply), work).events("/", {}, 9, 0.5) for work in WORKS)
    reading, text, vectors = (finish(listed(call)) for call in calls)
    assert reading[-1].outcome.log_probabilities[0] == pytest.approx(-0.5)
    assert (text[0].text, text[0].usage.prompt_tokens, text[-1]) == ("Yes", 9, Done("stop"))
    assert vectors[-1].outcome.embeddings == [[0.5]]
    shown = finish(server_that_sends(json.dumps(SHOWN).encode()).ask("/api/show", {}))
    assert (details.own_context(shown), details.usable_context(shown, 2048)) == (2048, 512)
    assert (details.weights_path(shown), details.embeds(shown)) == ("/weights", False)


def test_a_call_ends():
    taken = []

    @quick(400)
    @given(st.sampled_from(WORKS), replies(LAST))
    def call(work, reply):
        events = finish(listed(OllamaCall(server_that_sends(reply), work).events("/", {}, 9, 0.5)))
        taken.append(events is not None)
        if events is not None:
            assert isinstance(events[-1], Done) and math.isfinite(events[-2].usage.compute_s)
            if isinstance(reading := events[-1].outcome, Reading):
                assert all(map(math.isfinite, reading.log_probabilities)) and reading.mass > 0

    call()
    assert 0.05 < mean(taken) < 0.95


def test_details():
    taken, long_contexts = [], spliced("num_ctx ", "\n", "9" * 5000)

    @quick(300)
    @given(
        replies(SHOWN) | long_contexts.map(lambda text: json.dumps({"parameters": text}).encode())
    )
    def show(reply):
        shown = finish(server_that_sends(reply).ask("/api/show", {}))
        taken.append(shown is not None)
        if shown is not None:
            context = details.usable_context(shown, max(256, details.own_context(shown)))
            assert context > 0 and 0 < details.estimate_bytes(shown, 9, context) < 1e300
            assert details.embeds(shown) in (True, False) and details.weights_path(shown) != ""

    show()
    assert 0.05 < mean(taken) < 0.95


@quick(150)
@given(replies(LISTED))
def test_listings(reply):
    inventory = Inventory(server_that_sends(reply), Sensor())
    finish(inventory.refresh())
    assert inventory.error or inventory.tags is not None
    assert all(inventory.footprint(name).total_bytes >= 0 for name in inventory.loaded)


@quick(300)
@given(
    st.lists(st.sampled_from([b"a", b"b", b"ab", b"\xc3", b"\xa9", b"\xff", b""])),
    st.lists(st.text("ab\xe9", min_size=1, max_size=3), max_size=3),
)
def test_text_is_sent_up_to_its_first_stop_string(pieces, stops):
    stream, sent = TextStream(tuple(stops)), ""
    for piece in pieces:
        stream.add(piece, TokenOdds(piece, 0, ()))
        if stream.stopped:
            break
        sent += stream.take(last=False)[0]
    sent += stream.take(last=True)[0]
    whole = b"".join(pieces).decode(errors="replace")
    assert whole.startswith(sent) and not any(stop in sent for stop in stops)
    rest = whole.removeprefix(sent)
    assert rest.startswith(tuple(stops)) if stream.stopped else rest in ("", "\ufffd")
