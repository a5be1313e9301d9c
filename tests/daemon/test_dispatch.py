"""The core's actions as the engines get them, and their failures, on a virtual clock."""

import asyncio

import pytest

from scheduler.errors import Fault, HotseatError
from tests.support.daemons import chat, noul
from tests.support.lasting import JOBS
from tests.support.virtual import LOAD_S, UNLOAD_S, failure, now_s, virtual


async def test_a_jobs_time_is_split_into_queueing_switching_and_computing(folder):
    async with virtual(folder) as daemon:
        first = daemon.judge(noul("steps=100", "gen"))
        await asyncio.sleep(LOAD_S + 0.5)
        second = daemon.judge(noul("steps=50", "judge", questions=2))
        accounts = [(await one)["hotseat"] for one in (first, second)]
    times = [[account[f"{part}_s"] for part in ("queued", "load", "run")] for account in accounts]
    assert times[0] == pytest.approx([0, LOAD_S, 1], abs=0.001)
    assert times[1] == pytest.approx([0.5, UNLOAD_S + LOAD_S, 1], abs=0.001)


async def test_each_call_is_told_whether_more_of_its_job_follow(folder):
    async with virtual(folder) as daemon:
        await daemon.judge(noul())
        await daemon.judge(noul(questions=3))
    assert [call.more_follow for call in daemon.drivers["gen"].calls] == [False, True, True, False]


async def test_each_job_gets_the_error_of_its_own_model(folder):
    async with virtual(folder, {"third": {}}) as daemon:
        for name, driver in daemon.drivers.items():
            driver.faults["load"] = HotseatError(Fault.BAD_MODEL_FILE, f"{name} is damaged.")
        names = [*daemon.drivers] * 2
        requests = [daemon.judge(noul(f"{n}", name)) for n, name in enumerate(names)]
        assert [(await failure(one)).message for one in requests] == [
            f"{name} is damaged." for name in names
        ]
        assert daemon.loads() == dict.fromkeys(daemon.drivers, 1)
        daemon.drivers["gen"].faults.clear()
        assert (await failure(daemon.judge(noul("die")))).message == "gen died."


async def test_a_judge_that_dies_while_it_loads_is_loaded_once_for_all_close_calls(folder):
    async with virtual(folder) as daemon:
        daemon.drivers["judge"].faults["load"] = HotseatError(Fault.WORKER_DIED, "It died.")
        reply = await daemon.judge(noul("gen=0.5", questions=54))
    assert (len(reply["answers"]), daemon.loads()["judge"]) == (54, 1)


async def test_short_chats_do_not_get_a_quick_judgment_refused(folder):
    async with virtual(folder) as daemon:
        daemon.drivers["gen"].template_tokens = 40
        text = "steps=20 " + "word " * 200
        await daemon.judge(noul(f"a {text}"))
        for number in range(10):
            await daemon.chat(chat(f"Hi {number}"))
        assert await daemon.judge(noul(f"b {text}", deadline_s=0.5))


async def test_a_read_that_waits_is_made_afresh_if_the_weights_change(folder):
    async with virtual(folder) as daemon:
        busy = daemon.judge(noul("steps=100", "judge"))
        await asyncio.sleep(1)
        waiting = daemon.judge(noul("first", "gen"))
        await asyncio.sleep(0.5)
        daemon.drivers["gen"].fingerprint = "new"
        await asyncio.gather(busy, waiting, daemon.judge(noul("second", "gen")))
    first, second = (call.work.prompt.flat() for call in daemon.drivers["gen"].calls)
    assert b"second" in first and b"first" in second


async def test_nothing_loads_in_the_place_of_a_model_that_will_not_leave(folder):
    async with virtual(folder) as daemon:
        await daemon.judge(noul())
        daemon.drivers["gen"].faults["unload"] = HotseatError(Fault.STALLED, "It is still there.")
        assert (await failure(daemon.judge(noul(model="judge")))).message == "It is still there."
        assert await daemon.judge(noul())
    assert daemon.loads() == {"gen": 1, "judge": 0}


async def test_a_paused_job_dies_with_its_worker_and_a_waiting_one_does_not(folder):
    async with virtual(folder) as daemon:
        paused, waiting = daemon.chat(chat("steps=500")), daemon.chat(chat())
        await asyncio.sleep(LOAD_S + 1)
        await failure(daemon.judge(noul("die", priority="interactive")))
        assert (await failure(paused)).message == "gen died."
        assert await waiting


async def test_a_stalled_call_ends_at_the_limit_and_the_next_gets_a_new_load(folder):
    async with virtual(folder) as daemon:
        assert (await failure(daemon.judge(noul("hang")))).fault is Fault.STALLED
        assert now_s() == pytest.approx(LOAD_S + 120)
        assert await daemon.judge(noul())
    assert daemon.loads()["gen"] == 2


async def test_no_question_of_a_dropped_job_starts(folder):
    async with virtual(folder) as daemon:
        dropped = daemon.judge(noul("steps=100", questions=50))
        await asyncio.sleep(LOAD_S + 0.5)
        dropped.cancel()
        await asyncio.sleep(0.1)
        status = daemon.status()
    assert (status["running"], status["queue"], len(daemon.drivers["gen"].calls)) == (None, [], 1)


async def test_two_clients_that_take_turns_cause_few_loads(folder):
    async def agent(model):
        for number in range(60):
            await daemon.judge(noul(f"{number}", model))
            await asyncio.sleep(0.005)

    async with virtual(folder) as daemon:
        await asyncio.gather(agent("gen"), agent("judge"))
    assert sum(daemon.loads().values()) <= 10


async def test_a_lasting_job_outwaits_an_absent_engine_and_gets_three_tries_of_its_own(folder):
    async with virtual(folder) as daemon:
        faults = daemon.drivers["gen"].faults
        faults["prepare"] = HotseatError(Fault.ENGINE_AWAY, "It does not answer.")
        await daemon.request("POST", JOBS, {"requests": [noul("die"), noul()]})
        await asyncio.sleep(300)
        assert (await daemon.request("GET", JOBS))["counts"]["waiting"] == 2
        faults.clear()
        await asyncio.sleep(60)
        jobs = (await daemon.request("GET", JOBS))["jobs"]
    assert [job["state"] for job in jobs] == ["failed", "done"]
    assert len(daemon.drivers["gen"].calls) == 3 + 1
