"""What `explain` says that a job waited for."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from scheduler.core.actions import Reason
from scheduler.daemon.clock import now_s
from scheduler.daemon.storage import history
from scheduler.engines.table import EngineSettings
from scheduler.errors import Fault, HotseatError
from scheduler.reports.explain import explanation
from tests.support.daemons import noul
from tests.support.virtual import virtual

NORMAL = {"priority": "normal", "deadline_s": None}


@pytest.fixture(autouse=True)
def events_on_the_daemons_clock(monkeypatch):
    monkeypatch.setattr(history, "time", SimpleNamespace(time=now_s))


async def told(daemon, job):
    trail = await daemon.request("GET", f"/hotseat/jobs/{job}/history")
    waiting = next((row for row in daemon.status()["queue"] if row["job"] == job), None)
    return "\n".join(explanation(trail, waiting))


async def job_of(request):
    return (await request)["hotseat"]["job"]


async def told_of(folder, *steps):
    """Each step is an event, or some seconds. The job is `ours`."""
    store = history.History(folder)
    for step in steps:
        if isinstance(step, int):
            await asyncio.sleep(step)
        else:
            store.event(*step[:-1], **step[-1])
    await store.flush({})
    lines = explanation(await store.trail("ours"), None)
    store.close()
    return "\n".join(lines)


async def test_it_names_the_jobs_ahead_and_the_one_that_had_the_seat(folder):
    async with virtual(folder) as daemon:
        await daemon.judge(noul(model="gen"))
        seated = daemon.judge(noul("steps=300", "gen"))
        await asyncio.sleep(1)
        ahead = [daemon.judge(noul(f"steps=100 {n}", "gen")) for n in range(2)]
        await asyncio.sleep(0.5)
        text = await told(daemon, await job_of(daemon.judge(noul("Last.", "gen"))))
        await asyncio.gather(*ahead)
    assert "It waited 3.50 s for 3 other jobs on gen." in text
    assert f"Job {await job_of(seated)} was computing when it arrived." in text


async def test_a_job_that_still_waits_is_told_what_for(folder):
    async with virtual(folder) as daemon:
        await daemon.judge(noul(model="gen"))
        requests = [daemon.judge(noul(f"steps=500 {n}", "gen")) for n in range(2)]
        await asyncio.sleep(3)
        text = await told(daemon, daemon.status()["queue"][0]["job"])
        await asyncio.gather(*requests)
    assert "It waited 3.00 s for 1 other job on gen." in text and "in 0.0 s" not in text


async def test_lingering_and_a_switch_add_up_to_the_whole_wait(folder):
    async with virtual(folder) as daemon:
        for n in range(5):
            await daemon.judge(noul(f"Post {n}.", "gen"))
            await asyncio.sleep(0.2)
        await daemon.judge(noul("Last.", "gen"))
        reply = (await daemon.judge(noul(model="judge")))["hotseat"]
        text = await told(daemon, reply["job"])
    assert f"because {Reason.LINGERING.words}" in text
    assert "Unloading gen took 0.10 s" in text and "Loading judge took 2.00 s" in text
    parts = re.findall(r"(?:It waited|took) ([\d.]+) s", text)
    assert sum(map(float, parts)) == pytest.approx(reply["queued_s"] + reply["load_s"], abs=0.02)


async def test_a_paused_job_names_the_work_that_went_between(folder):
    async with virtual(folder) as daemon:
        long = daemon.judge(noul("steps=300", "gen"))
        await asyncio.sleep(3)
        await daemon.judge(noul("steps=100", "gen", priority="interactive"))
        text = await told(daemon, await job_of(long))
    assert re.search(r"It waited 1\.0\d s for 1 other job on gen\.$", text, re.MULTILINE)


async def test_a_wait_for_an_engine_is_counted_though_the_job_had_no_task(folder, monkeypatch):
    monkeypatch.setattr(EngineSettings, "engine_wait_s", 30)
    async with virtual(folder) as daemon:
        daemon.drivers["gen"].faults["prepare"] = HotseatError(Fault.ENGINE_AWAY, "Away.")
        request = daemon.judge(noul(model="gen"))
        await asyncio.sleep(4.9)
        daemon.drivers["gen"].faults.clear()
        text = await told(daemon, await job_of(request))
    assert re.search(r"It waited 5\.00 s .*engine", text)


async def test_a_job_that_is_kept_out_of_the_queue_is_told_why(folder):
    text = await told_of(folder, ("wait", "ours", "", Reason.ENGINE_AWAY, {}), 4)
    assert f"It waited 4.00 s because {Reason.ENGINE_AWAY.words}." in text


@pytest.mark.parametrize("reason", [Reason.PRESSURE, Reason.THRASHING, Reason.BYPASS])
async def test_a_hold_on_the_first_in_line_explains_those_behind_it(folder, reason):
    text = await told_of(
        folder,
        ("wait", "first", "judge", reason, {"task": 1, "priority": "normal", "room_bytes": 2**30}),
        ("wait", "other", "judge", Reason.LINGERING, {"task": 2, "priority": "background"}),
        ("start", "unrelated", "gen", Reason.RESIDENT, {"task": 3}),
        5,
        ("arrived", "ours", "judge", {"task": 4, **NORMAL}),
        20,
    )
    assert f"It waited 20.00 s because {reason.words} (room 1.00 GiB)." in text
    assert "other job" not in text


async def test_work_beside_the_seat_is_not_blamed(folder):
    text = await told_of(
        folder,
        ("start", "seated", "gen", Reason.RESIDENT, {"task": 1}),
        ("start", "light", "embedder", Reason.BESIDE, {"task": 2}),
        ("arrived", "ours", "judge", {"task": 3, **NORMAL}),
        2,
    )
    assert "2.00 s for 1 other job on gen" in text and "embedder" not in text


async def test_the_time_that_the_daemon_was_down_is_not_put_down_to_other_jobs(folder):
    text = await told_of(
        folder,
        ("start", "seated", "gen", Reason.RESIDENT, {"task": 1}),
        ("arrived", "ours", "gen", {"task": 2, **NORMAL}),
        60,
        ("began", {}),
        ("arrived", "ours", "gen", {"task": 1, **NORMAL}),
        ("load", "", "gen", Reason.FIRST_IN_LINE, {}),
        2,
    )
    assert "60.00 s for the daemon to start again" in text and "other job" not in text
    assert "Loading gen took 2.00 s" in text


async def test_a_lasting_job_that_is_being_tried_again_has_not_ended(folder):
    times = {"queued_s": 0, "load_s": 0, "run_s": 0}
    text = await told_of(
        folder,
        ("ended", "ours", "", Fault.WORKER_DIED, {"priority": "normal", **times}),
        1,
        ("arrived", "ours", "gen", {"task": 2, **NORMAL}),
    )
    assert "has not ended" in text and "1.00 s to be tried again, after worker_died" in text


async def test_the_times_of_a_lasting_jobs_last_try_are_not_passed_off_as_its_whole_wait(folder):
    times = {"priority": "normal", "queued_s": 0, "load_s": 0, "run_s": 1}
    text = await told_of(
        folder,
        ("ended", "ours", "", Fault.BAD_MODEL_FILE, times),
        12,
        ("ended", "ours", "", "done", times),
    )
    assert "was answered at try 2, which took 1.00 s" in text
    assert "12.00 s to be tried again" in text
