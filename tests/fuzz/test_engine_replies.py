"""Whatever an engine sends, in whatever pieces, ends in an answer or a typed error."""

import asyncio
import itertools
import json
import math
from contextlib import asynccontextmanager, suppress
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.engines.llamacpp.text import TextStream
from scheduler.engines.ollama import replies as relayed
from scheduler.engines.ollama import wire
from scheduler.engines.ollama.client import OllamaClient, OllamaResponse
from scheduler.engines.ollama.details import ModelDetails
from scheduler.engines.ollama.inventory import Inventory
from scheduler.engines.work import Done, Embed, Reading, RequestHead, TokenOdds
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
WORKS = [read("A post."), chat("Hello."), Embed(chat("Hello.").prompt, False, None)]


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

    @asynccontextmanager
    async def respond(*_):
        yield OllamaResponse(200, (), "application/x-ndjson", body())

    server = OllamaClient("http://ollama")
    server.open = respond
    return server


def finish(coroutine):
    with suppress(HotseatError):
        return asyncio.run(asyncio.wait_for(coroutine, 60))
    return None


async def passed_on(server):
    async with server.open(RequestHead("POST", "/"), b"") as response:
        return [piece async for piece in relayed.pieces(response, bytes)]


async def called(reply, work):
    return wire.events(work, await server_that_sends(reply).ask("/", {}), 0.5)


@quick(100)
@given(
    st.lists(st.text() | st.just('"done":true'), max_size=4),
    st.sampled_from(["\n", "\r\n"]),
    st.data(),
)
def test_a_stream_is_passed_on_whole_however_it_is_split(texts, ending, data):
    chunks = [{"response": text, "call": {"done": True}, "done": False} for text in texts]
    lines = (json.dumps(chunk, separators=",:") for chunk in (*chunks, LAST))
    sent = "".join(line + ending for line in lines).encode()
    cut_up = in_pieces(sent, data.draw(st.lists(st.integers(0, len(sent)))))
    *pieces, last = finish(passed_on(server_that_sends(*cut_up)))
    assert b"".join(piece.data for piece in (*pieces, last)) == sent
    assert json.loads(last.data[: last.object_end + 1]) == LAST
    assert relayed.counts_in(last.data) == {
        key: LAST[key] for key in ("prompt_eval_count", "eval_count", "total_duration")
    }


def test_a_well_formed_reply_is_taken():
    reading, text, vectors = (finish(called(json.dumps(LAST).encode(), work)) for work in WORKS)
    assert reading[-1].outcome.log_probabilities[0] == pytest.approx(-0.5)
    assert (text[0].text, text[0].usage.prompt_tokens, text[-1]) == ("Yes", 9, Done("stop"))
    assert vectors[-1].outcome.embeddings == [[0.5]]
    details = ModelDetails.of(SHOWN, "")
    assert (details.own_context, details.usable_context(2048)) == (2048, 512)
    assert (details.path, details.embeds) == ("/weights", False)


def test_a_call_ends():
    taken = []

    @quick(400)
    @given(st.sampled_from(WORKS), replies(LAST))
    def call(work, reply):
        events = finish(called(reply, work))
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
            details = ModelDetails.of(shown, "digest")
            context = details.usable_context(max(256, details.own_context))
            assert (
                context > 0 and 0 < details.estimate_bytes(9, context) < 1e300 and details.weights
            )

    show()
    assert 0.05 < mean(taken) < 0.95


@quick(150)
@given(replies(LISTED))
def test_listings(reply):
    inventory = Inventory(server_that_sends(reply), Sensor())
    finish(inventory.refresh())
    assert inventory.error or inventory.tags is not None
    assert all(inventory.footprint(one).total_bytes >= 0 for one in inventory.runners.values())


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
