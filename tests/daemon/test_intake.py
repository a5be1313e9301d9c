"""Limits, deadlines, shared reads and waiting for an engine, on a virtual clock."""

import asyncio
from itertools import pairwise

import pytest

from scheduler.api.faults import STATUS
from scheduler.core.tasks import Priority
from scheduler.daemon.intake import SHUTDOWN_GRACE_S, SIGNAL_AFTER_DRAIN_S
from scheduler.daemon.judgments import rounds
from scheduler.daemon.sharing import KEPT_FOR_RETRY_S
from scheduler.engines.table import EngineSettings
from scheduler.engines.work import Prompt
from scheduler.errors import Fault, HotseatError
from scheduler.judging.formats import Format
from tests.support.daemons import chat, noul
from tests.support.lasting import JOBS
from tests.support.virtual import LOAD_S, STEP_S, failure, now_s, virtual

AWAY = HotseatError(Fault.ENGINE_AWAY, "It does not answer.")


async def test_a_cold_model_is_refused_at_once_and_then_loaded(folder):
    async with virtual(folder) as daemon:
        for model in ("gen", "judge"):
            await daemon.judge(noul(model=model))
        sent_s = now_s()
        error = await failure(daemon.judge(noul(model="gen", deadline_s=1)))
        assert (STATUS[error.fault], now_s()) == (412, sent_s)
        assert "a switch takes 2.10 s" in error.message
        await asyncio.sleep(3)
        assert await daemon.judge(noul(model="gen", deadline_s=1))


async def test_a_deadline_ends_work_that_was_slower_than_expected_or_returns_part_of_it(folder):
    request = noul(questions=3, deadline_s=1)
    request["questions"]["q1"]["instructions"] = "steps=100000"
    async with virtual(folder) as daemon:
        await daemon.judge(noul())
        sent_s = now_s()
        assert (await failure(daemon.judge(request))).fault is Fault.DEADLINE
        assert now_s() - sent_s == pytest.approx(0.9)
        request["hotseat"]["partial"] = True
        reply = await daemon.judge(request)
        late_text = await failure(daemon.chat(chat("steps=100000", hotseat={"deadline_s": 0.5})))
    assert (list(reply["answers"]), reply["hotseat"]["unanswered"]) == (["q0"], ["q1", "q2"])
    assert late_text.fault is Fault.DEADLINE


async def test_identical_judgments_in_flight_are_computed_once(folder):
    request = noul("steps=30", questions=2)
    async with virtual(folder) as daemon:
        calls = daemon.drivers["gen"].calls
        replies = await asyncio.gather(*(daemon.judge(request) for _ in range(3)))
        assert len(calls) == 2
        await daemon.judge(request)
    assert len(calls) == 4
    assert replies[0]["answers"] == replies[1]["answers"] == replies[2]["answers"]
    assert replies[1]["hotseat"]["tokens_reused"] == replies[0]["hotseat"]["tokens_evaluated"] > 0


@pytest.mark.parametrize(("pause_s", "computed_again"), [(1, 3), (KEPT_FOR_RETRY_S + 1, 6)])
async def test_a_prompt_retry_keeps_the_questions_that_were_finished(
    folder, pause_s, computed_again
):
    request = noul("steps=100", questions=6)
    async with virtual(folder) as daemon:
        calls, first = daemon.drivers["gen"].calls, daemon.judge(request)
        await asyncio.sleep(LOAD_S + 3.5)
        first.cancel()
        await asyncio.sleep(pause_s)
        assert len(calls) == 4
        assert len((await daemon.judge(request))["answers"]) == 6
    assert len(calls) == 4 + computed_again


async def test_lasting_jobs_leave_room_in_the_queue_for_live_requests(folder):
    async with virtual(folder, limits={"queue": 10}) as daemon:
        await daemon.request(
            "POST", JOBS, {"requests": [noul(f"steps=100000 {n}") for n in range(20)]}
        )
        await asyncio.sleep(LOAD_S + 1)
        assert (await failure(daemon.judge(noul(questions=6)))).fault is Fault.QUEUE_FULL
        assert (await failure(daemon.judge(noul(questions=11)))).fault is Fault.TOO_LARGE
        assert await daemon.judge(noul(questions=5))


async def test_a_request_with_one_prompt_too_long_queues_none_of_them(folder):
    request = noul(questions=2)
    request["questions"]["q1"]["instructions"] = "x" * 200_000
    async with virtual(folder) as daemon:
        assert (await failure(daemon.judge(request))).fault is Fault.PROMPT_TOO_LONG
        await asyncio.sleep(10)
    assert daemon.loads() == {"gen": 0, "judge": 0}


@pytest.mark.parametrize("step", ["prepare", "load"])
@pytest.mark.parametrize("kind", ["judgment", "text"])
async def test_a_job_waits_for_an_engine_that_is_away_but_not_for_ever(
    folder, monkeypatch, step, kind
):
    def send(**options):
        if kind == "text":
            return daemon.chat(chat(hotseat=options))
        return daemon.judge(noul(**options))

    monkeypatch.setattr(EngineSettings, "engine_wait_s", 30)
    async with virtual(folder) as daemon:
        faults = daemon.drivers["gen"].faults
        faults[step] = AWAY
        assert (await failure(send())).fault is Fault.ENGINE_AWAY
        assert 30 <= now_s() < 36
        assert (await failure(send(deadline_s=5))).fault is Fault.DEADLINE
        waiting = send()
        assert (await daemon.judge(noul(model="judge")))["model"] == "judge"
        await asyncio.sleep(10)
        del faults[step]
        assert (await waiting)["model"] == "gen"


async def test_after_a_drain_with_no_restart_the_daemon_takes_work_again(folder):
    async with virtual(folder) as daemon:
        writing = daemon.chat(chat("steps=500"))
        await asyncio.sleep(1)
        assert await daemon.request("POST", "/hotseat/drain") == {"finished": 1} and writing.done()
        await asyncio.sleep(SIGNAL_AFTER_DRAIN_S - 1)
        assert (await failure(daemon.judge(noul()))).fault is Fault.SHUTTING_DOWN
        await asyncio.sleep(2)
        assert await daemon.judge(noul())


async def test_a_stop_ends_waiting_jobs_at_once_and_the_running_one_after_a_grace(folder):
    async def ended_at(request):
        assert (await failure(request)).fault is Fault.SHUTTING_DOWN
        return now_s()

    async with virtual(folder) as daemon:
        requests = daemon.chat(chat("steps=100000")), daemon.judge(noul(model="judge"))
        ends = asyncio.gather(*map(ended_at, requests))
        await asyncio.sleep(10)
        await daemon.parts.intake.close()
        assert await ends == pytest.approx([10 + SHUTDOWN_GRACE_S, 10])


@pytest.mark.parametrize("kind", ["judgment", "text", "embedding"])
async def test_a_prompt_with_far_more_words_than_the_context_has_tokens_costs_no_load(folder, kind):
    def send(text):
        if kind == "embedding":
            body = {"model": "gen", "input": ["short", text], "truncate": False}
            return daemon.request("POST", "/api/embed", body)
        return daemon.judge(noul(text)) if kind == "judgment" else daemon.chat(chat(text))

    async with virtual(folder, {"gen": {"context": 1024}}) as daemon:
        error = await failure(send("word " * 2000))
        assert (error.fault, daemon.loads()["gen"]) == (Fault.PROMPT_TOO_LONG, 0)
        assert "over 1536 words" in error.message
        assert kind == "embedding" or await send("word " * 1000)  # this engine makes no vectors


def choices(count, **options):
    criteria = dict.fromkeys(map(str, range(255)))
    questions = {
        f"q{n}": {"type": "choice", "instructions": f"{n}?", "criteria": criteria}
        for n in range(count)
    }
    return noul(model="gen", **options) | {"questions": questions}


async def test_many_large_choices_enter_the_queue_a_round_at_a_time(folder, monkeypatch):
    monkeypatch.setattr(rounds, "READS_IN_A_ROUND", 30)
    async with virtual(folder) as daemon:
        asking, most = daemon.judge(choices(10)), 0
        while not asking.done():
            most = max(most, daemon.parts.dispatcher.view.waiting_tasks(Priority.NORMAL))
            await asyncio.sleep(STEP_S)
        assert list((await asking)["answers"]) == [f"q{n}" for n in range(10)]
        assert 30 <= most < 40 and len(daemon.drivers["gen"].calls) == 110
        reply = await daemon.judge(choices(10, deadline_s=0.8, partial=True))
    assert reply["answers"] and reply["hotseat"]["unanswered"][-1] == "q9"


@pytest.mark.parametrize("slow", [(Format, "read"), (Prompt, "flat")])
async def test_making_many_prompts_leaves_turns_for_others_and_ends_at_the_deadline(
    folder, monkeypatch, slow
):
    def slowly(*arguments, original=getattr(*slow)):  # noqa: B008
        asyncio.get_running_loop().now_s += 0.005
        return original(*arguments)

    monkeypatch.setattr(*slow, slowly)
    async with virtual(folder) as daemon:
        asking, times_s = daemon.judge(noul(questions=400, deadline_s=1)), [now_s()]
        while not asking.done():
            await asyncio.sleep(0.001)
            times_s.append(now_s())
        assert (await failure(asking)).fault is Fault.DEADLINE
    assert times_s[-1] < 1 and max(b - a for a, b in pairwise(times_s)) < 0.05
