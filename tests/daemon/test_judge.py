"""A close call costs no switch to a judge that cannot answer it. On a virtual clock."""

import asyncio
import logging
from contextlib import asynccontextmanager

import pytest

from scheduler.core import judge_context
from scheduler.core.judge_loads import FIRST_PAUSE_S, FORGOTTEN_AFTER_S
from scheduler.core.tasks import Usage
from scheduler.engines.work import Step, TooLong
from scheduler.errors import Fault, HotseatError
from scheduler.judging.ready_formats import FORMATS
from tests.daemon.test_routing import how
from tests.support.daemons import noul
from tests.support.fuzz import LESSON
from tests.support.virtual import virtual

CONTEXT = 1024
ANSWERED, TOO_LONG = ("judge", "close_call", False), ("gen", "too_long_for_judge", True)
FAILED, NOT_LOADING = ("gen", "judge_failed", True), ("gen", "judge_not_loading", True)


def close_call(contexts, sign="#", **options):
    """The generator counts so many times the judge's context. It packs `%` half as well."""
    return noul("gen=0.5 " + sign * int(contexts * CONTEXT * (2 if sign == "%" else 4)), **options)


@asynccontextmanager
async def small_judge(folder, judge_times=1.0, counts=True):
    """The judge counts `judge_times` as many tokens in a text of `#` as the generator does."""

    def with_tokenizer(driver, times):
        async def run(call, original=driver.run):
            text = call.work.prompt.flat()
            tokens = round((len(text) + text.count(b"%") + (times - 1) * text.count(b"#")) / 4)
            if tokens > driver.context:
                uncounted = HotseatError(Fault.PROMPT_TOO_LONG, "Too long.")
                raise TooLong(tokens, driver.context) if counts else uncounted
            async for event in original(call):
                yield Step(Usage(tokens, 0, 0.01)) if isinstance(event, Step) else event

        driver.run = run

    tables = {"gen": {"context": 32768}, "judge": {"context": CONTEXT}}
    async with virtual(folder, tables) as daemon:
        with_tokenizer(daemon.drivers["gen"], 1)
        with_tokenizer(daemon.drivers["judge"], judge_times)
        yield daemon


async def test_a_prompt_beyond_the_judges_context_costs_no_load_and_says_why(folder, caplog):
    caplog.set_level(logging.INFO)
    async with small_judge(folder) as daemon:
        for contexts in (7, 2, 1.3):
            reply = await daemon.judge(close_call(contexts))
            assert how(reply) == TOO_LONG
        trail = await daemon.request("GET", f"/hotseat/jobs/{reply['hotseat']['job']}/history")
    numbers = reply["answers"]["q0"]["hotseat"]["numbers"]
    [routed] = [event for event in trail["events"] if event["kind"] == "routed"]
    assert daemon.loads() == {"gen": 1, "judge": 0}
    assert numbers == {
        "prompt_tokens": pytest.approx(1.3 * CONTEXT, abs=20),
        "context_tokens": 1024,
    }
    assert routed.items() >= (numbers | {"reason": "too_long_for_judge"}).items()
    assert "too_long_for_judge prompt_tokens=" in caplog.text


@pytest.mark.parametrize("long", ["#" * 40 * CONTEXT, "# " * 2 * CONTEXT], ids=["bytes", "words"])
async def test_a_long_question_does_not_keep_the_others_from_the_judge(folder, long):
    request = close_call(0, questions=2)
    request["questions"]["q0"]["instructions"] = long
    async with small_judge(folder) as daemon:
        reply = await daemon.judge(request)
    assert (how(reply), how(reply, "q1")) == (TOO_LONG, ANSWERED)


@pytest.mark.parametrize("counts", [True, False])
async def test_a_refusal_is_remembered_for_the_like_and_for_no_others(folder, counts):
    async with small_judge(folder, judge_times=1.5, counts=counts) as daemon:
        for contexts in (0.9, 0.9, 0.95, *[0.8] * counts):
            assert how(await daemon.judge(close_call(contexts))) == TOO_LONG
        assert daemon.loads()["judge"] == 1
        assert how(await daemon.judge(close_call(0.95, "%"))) == ANSWERED
        assert how(await daemon.judge(close_call(0.6))) == ANSWERED


async def test_a_wrong_guess_is_corrected_by_a_shorter_prompt_or_by_a_later_try(
    folder, monkeypatch
):
    async with small_judge(folder, judge_times=0.5) as daemon:
        assert how(await daemon.judge(close_call(1.6))) == TOO_LONG
        assert how(await daemon.judge(close_call(0.8))) == ANSWERED
        assert how(await daemon.judge(close_call(1.6))) == ANSWERED
    monkeypatch.setattr(judge_context, "GUESS_STANDS_S", 60)
    async with small_judge(folder, judge_times=0.5) as daemon:
        assert how(await daemon.judge(close_call(1.6))) == TOO_LONG
        await asyncio.sleep(60)
        assert how(await daemon.judge(close_call(5))) == TOO_LONG
        assert daemon.loads()["judge"] == 0
        assert how(await daemon.judge(close_call(1.6))) == ANSWERED


async def test_a_judge_that_goes_first_does_not_fail_a_prompt_that_fits_the_generator(folder):
    fit = {"fingerprint": "", "calibration": {"slope": 1, "offsets": [0, 0]}}
    fit["prompt_digest"] = FORMATS["chat"].digest()
    lesson = LESSON | {"question": noul()["questions"]["q0"], "judge_is_no_worse": True}
    lesson |= {"generator": fit | {"model": "gen"}, "judge": fit | {"model": "judge"}}
    async with small_judge(folder) as daemon:
        await daemon.request("POST", "/hotseat/lessons", lesson | {"at_least": None})
        await daemon.judge(noul(model="judge"))
        assert how(await daemon.judge(noul(lesson=lesson["name"])))[1] == "judge_no_worse"
        assert how(await daemon.judge(noul("#" * 8 * CONTEXT, lesson=lesson["name"])))[0] == "gen"


async def test_a_judge_that_failed_to_load_is_left_alone_for_a_time_that_grows_and_decays(
    folder, caplog
):
    async def pause_s():
        assert how(await daemon.judge(close_call(0))) == FAILED
        loads, reply = daemon.loads()["judge"], await daemon.judge(close_call(0))
        assert how(reply) == NOT_LOADING and daemon.loads()["judge"] == loads
        await asyncio.sleep(left_s := reply["answers"]["q0"]["hotseat"]["numbers"]["retry_in_s"])
        return left_s

    async with virtual(folder) as daemon:
        faults = daemon.drivers["judge"].faults
        faults["load"] = HotseatError(Fault.WORKER_DIED, "It quoted a secret.")
        assert [await pause_s() for _ in range(5)] == pytest.approx([15, 30, 60, 120, 120], abs=3)
        await asyncio.sleep(FORGOTTEN_AFTER_S + 1)
        assert await pause_s() <= FIRST_PAUSE_S
        del faults["load"]
        assert how(await daemon.judge(close_call(0))) == ANSWERED
    assert "from the judge judge, because of worker_died" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("fault", [Fault.BAD_MODEL_FILE, Fault.UNTRUSTED_READ])
async def test_a_failure_that_was_no_loads_is_logged_and_holds_nobody_back(folder, caplog, fault):
    async with virtual(folder) as daemon:
        if fault is Fault.BAD_MODEL_FILE:
            daemon.drivers["judge"].faults["prepare"] = HotseatError(fault, "Damaged.")
        assert how(await daemon.judge(noul("gen=0.5 judge.mass=0.001"))) == FAILED
        daemon.drivers["judge"].faults.clear()
        assert how(await daemon.judge(close_call(0))) == ANSWERED
    assert f"because of {fault}" in caplog.text
