"""Lasting jobs through faults, and beside each other, on a virtual clock."""

import asyncio
import time

import pytest

from scheduler.errors import Fault, HotseatError
from tests.support.daemons import noul
from tests.support.lasting import JOBS
from tests.support.status import as_text
from tests.support.virtual import LOAD_S, failure, now_s, virtual

NO_FILE = HotseatError(Fault.BAD_MODEL_FILE, "There is no file.")
AWAY = HotseatError(Fault.ENGINE_AWAY, "It does not answer.")
DIED = HotseatError(Fault.WORKER_DIED, "It died.")


@pytest.fixture(autouse=True)
def _wall_clock_follows(monkeypatch):
    """The deadlines of lasting jobs are stored, so they go by the wall clock."""
    real = time.time

    def virtual_time():
        loop = asyncio._get_running_loop()
        return began_s + loop.time() if loop else real()

    began_s = real()
    monkeypatch.setattr(time, "time", virtual_time)


def rows(count, words="", model="gen", **options):
    return [noul(f"{words} row {n}", model, **options) for n in range(count)]


async def post(daemon, requests, batch="b"):
    return (await daemon.request("POST", JOBS, {"requests": requests, "batch": batch}))["jobs"]


async def listed(daemon, batch="b", limit=1000):
    return await daemon.request("GET", f"{JOBS}?batch={batch}&limit={limit}")


async def counts(daemon, batch="b"):
    return {state: n for state, n in (await listed(daemon, batch, 0))["counts"].items() if n}


async def ended(daemon, batch="b"):
    while "waiting" in await counts(daemon, batch):
        await asyncio.sleep(0.25)
    return (await listed(daemon, batch))["jobs"]


@pytest.mark.parametrize(
    "error",
    [NO_FILE, AWAY, HotseatError(Fault.UNKNOWN_MODEL, "It is not in Ollama.")],
    ids=lambda error: error.fault,
)
async def test_jobs_outwait_a_missing_model_with_one_probe_and_resume_at_once(folder, error):
    async with virtual(folder) as daemon:
        gen, probes = daemon.drivers["gen"], []
        await post(daemon, rows(200) + rows(100, "auto", "auto", priority="normal"))
        await asyncio.sleep(LOAD_S + 0.5)
        gen.faults["prepare"] = error
        await asyncio.sleep(5)
        prepare, calls = gen.prepare, len(gen.calls)
        gen.prepare = lambda: probes.append(now_s()) or prepare()
        await asyncio.sleep(100)
        assert len(probes) <= 51 and 0 < calls == len(gen.calls) < 300
        assert error.message in as_text(daemon.status())
        gen.faults.clear()
        await asyncio.sleep(3)
        assert len(gen.calls) > calls
        await ended(daemon)
        assert await counts(daemon) == {"done": 300} and len(gen.calls) == 300
        assert daemon.status()["lasting_jobs"] == []


@pytest.mark.parametrize(
    "error", [DIED, NO_FILE, HotseatError(Fault.NO_ROOM, "No room.")], ids=lambda error: error.fault
)
async def test_loads_that_fail_use_no_jobs_tries_and_come_ever_more_rarely(folder, error):
    async with virtual(folder) as daemon:
        daemon.drivers["gen"].faults["load"] = error
        await post(daemon, rows(300))
        await asyncio.sleep(600)
        assert await counts(daemon) == {"waiting": 300} and daemon.loads()["gen"] <= 16
        daemon.drivers["gen"].faults.clear()
        await daemon.judge(noul(model="gen"))  # a load that works ends the wait
        await asyncio.sleep(3 + 300 * 0.01)
        assert await counts(daemon) == {"done": 300}


async def test_a_fault_that_lasts_ends_jobs_and_they_can_be_run_again(folder):
    async with virtual(folder, limits={"wait_for_model": "10m"}) as daemon:
        daemon.drivers["gen"].faults["prepare"] = NO_FILE
        daemon.drivers["judge"].faults["prepare"] = AWAY
        ids = await post(daemon, rows(300) + rows(1, deadline_s=900, priority="normal"))
        await post(daemon, rows(1, model="judge"), "away")
        await asyncio.sleep(595)
        assert await counts(daemon) == {"waiting": 301}
        await asyncio.sleep(10)
        assert await counts(daemon) == {"failed": 301}
        error = (await listed(daemon))["jobs"][0]["error"]
        assert error["error_type"] == "bad_model_file" and "limits.wait_for" in error["message"]
        assert await counts(daemon, "away") == {"waiting": 1}

        await asyncio.sleep(1000)  # past the first deadline
        assert (await daemon.request("POST", f"{JOBS}/{ids[0]}/retry"))["retried"] == 1
        await asyncio.sleep(60)
        assert await counts(daemon) == {"waiting": 1, "failed": 300}
        daemon.drivers["gen"].faults.clear()
        again = await daemon.request("POST", f"{JOBS}/retry?batch=b")
        assert again == {"retried": 300, "without_input": 0}
        assert [(job["id"], job["state"]) for job in await ended(daemon)] == [
            (job, "done") for job in ids
        ]
        assert (await daemon.request("POST", f"{JOBS}/retry?batch=b"))["retried"] == 0
        assert (await failure(daemon.request("POST", f"{JOBS}/retry"))).fault == "invalid_request"


async def test_a_model_that_is_too_large_is_never_loaded_and_its_jobs_end(folder):
    settings = {"memory": {"budget": "100MiB"}, "limits": {"wait_for_model": "1m"}}
    async with virtual(folder, **settings) as daemon:
        await post(daemon, rows(300))
        faults = {job["error"]["error_type"] for job in await ended(daemon)}
        assert (faults, daemon.loads()["gen"]) == ({"insufficient_memory"}, 0)
        assert 60 < now_s() < 63


async def test_an_absent_model_holds_up_no_other(folder):
    async with virtual(folder) as daemon:
        daemon.drivers["gen"].faults["prepare"] = AWAY
        await post(daemon, rows(300))
        await asyncio.sleep(1)
        await post(daemon, rows(1, model="judge", deadline_s=3) + rows(1, "2", "judge"), "other")
        assert [job["state"] for job in await ended(daemon, "other")] == ["done"] * 2


@pytest.mark.parametrize("model", ["gen", "judge"])
@pytest.mark.parametrize("theirs_s", [None, 3000])
async def test_a_deadline_is_met_behind_a_window_of_other_jobs(folder, model, theirs_s):
    async with virtual(folder) as daemon:
        await daemon.judge(noul("steps=20", "judge"))
        await post(daemon, rows(500, "steps=20", deadline_s=theirs_s))
        await asyncio.sleep(10)
        await post(daemon, rows(1, "steps=20", model, deadline_s=5), "urgent")
        assert (await ended(daemon, "urgent"))[0]["state"] == "done"


async def test_another_models_job_starts_within_its_bound_behind_thousands(folder):
    async with virtual(folder, limits={"wait_background": "20s"}) as daemon:
        await post(daemon, rows(3000, "steps=20"))
        await asyncio.sleep(10)
        await post(daemon, rows(1, model="judge"), "other")
        await ended(daemon, "other")
        assert now_s() < 10 + 20 + 1
        [row] = daemon.status()["lasting_jobs"]
        assert row == {
            "model": "gen",
            "priority": "background",
            "waiting": (await counts(daemon))["waiting"],
            "oldest_wait_s": pytest.approx(now_s()),
            "delayed_by": None,
        }


@pytest.mark.parametrize("words", ["steps=100000", "absent"])
async def test_a_deadline_ends_a_job_on_time_wherever_it_waits(folder, words):
    async with virtual(folder) as daemon:
        if words == "absent":
            daemon.drivers["gen"].faults["prepare"] = AWAY
        await post(daemon, rows(10, words, deadline_s=1000), "earlier")
        await asyncio.sleep(5)
        await post(daemon, rows(600, deadline_s=7))
        await asyncio.sleep(6.5)
        assert await counts(daemon) == {"waiting": 600}
        await asyncio.sleep(1)
        assert await counts(daemon) == {"failed": 600}
        assert {job["error"]["error_type"] for job in await ended(daemon)} == {"deadline_exceeded"}


async def test_a_full_queue_delays_jobs_and_no_model_keeps_it_to_itself(folder):
    async with virtual(folder, limits={"queue": 20, "wait_background": "20s"}) as daemon:
        await post(daemon, rows(100, "steps=20", questions=5))
        await asyncio.sleep(5)
        assert "The queue is full" in as_text(daemon.status())
        await post(daemon, rows(1, model="judge", questions=5), "other")
        assert (await ended(daemon, "other"))[0]["state"] == "done" and now_s() < 30
        assert {job["state"] for job in await ended(daemon)} == {"done"}


async def test_the_close_calls_of_a_window_share_one_load_of_the_judge(folder):
    async with virtual(folder) as daemon:
        twins = [noul("gen=0.5", "auto")] * 20
        await post(
            daemon, rows(1, "steps=50 gen=0.5", "auto") + rows(235, "gen=0.5", "auto") + twins
        )
        assert {job["result"]["model"] for job in await ended(daemon)} == {"judge"}
        assert daemon.loads() == {"gen": 1, "judge": 1}


@pytest.mark.parametrize("step", ["prepare", "load"])
@pytest.mark.parametrize(("away_s", "model"), [(15, "judge"), (3000, "gen")])
async def test_a_close_call_waits_a_while_for_a_judge_that_has_failed(folder, step, away_s, model):
    async with virtual(folder) as daemon:
        faults = daemon.drivers["judge"].faults
        faults[step] = NO_FILE
        asyncio.get_running_loop().call_later(away_s, faults.clear)
        await post(daemon, rows(300, "gen=0.5", "auto"))
        assert {job["result"]["model"] for job in await ended(daemon)} == {model}
        assert now_s() < 80
