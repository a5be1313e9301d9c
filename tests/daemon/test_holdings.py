"""Clients that hold much or stall, against the real routes on a virtual clock."""

import asyncio
import gc
import json
import tracemalloc

import pytest

from scheduler.api.app import make_app
from scheduler.daemon import holdings
from scheduler.errors import Fault
from scheduler.units import MIB
from tests.support.daemons import chat, noul
from tests.support.virtual import LOAD_S, failure, now_s, virtual

CHAT, JUDGE = "/v1/chat/completions", "/v1/systemone"


class SlowClient:
    """Sends a body, perhaps without ending it, and reads only while `reads` is set."""

    def __init__(self, daemon, path, body, *, ends=True):
        self.reads, self.gone, self.status, self.read = asyncio.Event(), asyncio.Event(), None, []
        self._unsent = [{"type": "http.request", "body": json.dumps(body).encode()}]
        self._unsent[0]["more_body"] = not ends
        scope = {"type": "http", "method": "POST", "path": path, "headers": [], "client": None}
        scope |= {"query_string": b"", "extensions": {"hotseat.hang_up": {"now": self.hang_up}}}
        self.served = asyncio.create_task(make_app(daemon.parts)(scope, self._receive, self._send))

    def hang_up(self):
        self.gone.set()
        self.reads.set()

    async def _receive(self):
        if not self._unsent:
            await self.gone.wait()
        return self._unsent.pop() if self._unsent else {"type": "http.disconnect"}

    async def _send(self, message):
        self.status = message.get("status", self.status)
        if "body" in message:
            await self.reads.wait()
            self.read.append(message["body"])


@pytest.fixture
def little_room(monkeypatch):
    """Large requests have 4 MiB."""
    monkeypatch.setattr(holdings, "MOST_HELD_BYTES", holdings.KEPT_FOR_SMALL_BYTES + 4 * MIB)


def held_bytes(daemon):
    return daemon.parts.intake.holdings.size_bytes


TURNS = [{"role": ("user", "assistant")[n % 2], "content": ""} for n in range(4000)]
CHOICE = {"type": "choice", "criteria": dict.fromkeys(map("option {}".format, range(255)))}
WAITING = {
    "messages": (CHAT, {"messages": TURNS}),
    "turns": ("/api/chat", {"model": "gen", "messages": TURNS}),
    "texts": ("/api/embed", {"model": "gen", "input": ["text"] * 10_000}),
    "biases": (CHAT, chat(logit_bias=dict.fromkeys(range(20_000), 0.5))),
    "questions": (JUDGE, noul(questions=500)),
    "options": (JUDGE, noul() | {"questions": dict.fromkeys(map(str, range(30)), CHOICE)}),
    "a state": (JUDGE, noul({"rows": [[n] for n in range(20_000)]}, format="jevk5")),
}


@pytest.mark.parametrize("name", WAITING)
async def test_a_waiting_request_counts_for_the_memory_that_it_really_holds(folder, name):
    async with virtual(folder, {"gen": {"load_s": 100, "context": 32768}}) as daemon:
        first = SlowClient(daemon, *WAITING[name])  # which fills every cache
        await asyncio.sleep(1)
        counted_bytes = held_bytes(daemon)
        tracemalloc.start()
        second = SlowClient(daemon, *WAITING[name])
        await asyncio.sleep(1)
        gc.collect()
        real_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert second.status is None and real_bytes < counted_bytes < 5 * real_bytes
        for client in (first, second):
            client.hang_up()
            await client.served
        assert held_bytes(daemon) == 0


async def test_unfinished_uploads_count_and_make_way_once_they_have_stalled(folder, little_room):
    large = chat(user="x" * (3 * MIB // 2))
    async with virtual(folder) as daemon:
        uploads = [SlowClient(daemon, CHAT, large, ends=False) for _ in range(3)]
        assert await daemon.judge(noul())
        assert [one.status for one in uploads] == [None, None, 429]
        assert (await failure(daemon.chat(large))).fault is Fault.QUEUE_FULL
        uploads[2].hang_up()
        await asyncio.sleep(holdings.STALLED_AFTER_S)
        assert await daemon.chat(large)
        assert sum(one.gone.is_set() for one in uploads[:2]) == 1


async def test_a_request_that_could_never_have_room_is_not_told_to_retry(folder, little_room):
    async with virtual(folder) as daemon:
        error = await failure(daemon.chat(chat(metadata=[[]] * 100_000)))
    assert error.fault is Fault.TOO_LARGE and "at most 4 MiB" in error.message


async def test_a_stalled_reader_loses_nothing_until_its_text_leaves_no_room(folder, little_room):
    async with virtual(folder) as daemon:
        patient = SlowClient(daemon, CHAT, chat("steps=3000", stream=True))
        await asyncio.sleep(600)
        assert held_bytes(daemon) > MIB
        flooded = SlowClient(daemon, CHAT, chat("steps=100000", stream=True))
        await flooded.served
        assert flooded.gone.is_set() and not patient.gone.is_set() and now_s() < 700
        patient.reads.set()
        await patient.served
    assert b"".join(patient.read).count(b"data: ") == 3002


async def test_a_whole_reply_counts_until_it_has_been_read(folder):
    levels = ["-" * 100_000] * 2
    request = noul() | {"questions": {"q": {"type": "score", "criteria": levels}}}
    async with virtual(folder, {"gen": {"context": 32768}}) as daemon:
        client = SlowClient(daemon, JUDGE, request)
        await asyncio.sleep(1)
        before_bytes = held_bytes(daemon)
        await asyncio.sleep(LOAD_S)
        assert held_bytes(daemon) > before_bytes + 200_000
        client.reads.set()
        await client.served
    assert len(client.read) == 4
    assert list(json.loads(b"".join(client.read))["answers"]["q"]["legend"].values()) == levels


async def test_a_drain_waits_for_work_but_not_long_for_a_stalled_client(folder):
    async with virtual(folder) as daemon:
        reader = SlowClient(daemon, CHAT, chat("steps=3000", stream=True))
        uploader = SlowClient(daemon, CHAT, chat(), ends=False)
        await asyncio.sleep(1)
        assert await daemon.request("POST", "/hotseat/drain") == {"finished": 1}
        assert now_s() == pytest.approx(LOAD_S + 30 + 10, abs=0.5)
        daemon.parts.intake.holdings.drop_stalled()
        await asyncio.gather(reader.served, uploader.served)
