"""Judgments from request to reply, on a virtual clock."""

import asyncio

import pytest

from scheduler.engines.work import Done, Reading
from scheduler.errors import Fault, HotseatError
from tests.support.daemons import noul
from tests.support.fake_worker import Steering
from tests.support.fuzz import LESSON
from tests.support.virtual import failure, virtual


def how(reply, name="q0"):
    account = reply["answers"][name]["hotseat"]
    return account["model"], account["reason"], account["degraded"]


@pytest.mark.parametrize(
    ("state", "model", "threshold", "expected", "passed"),
    [
        ("gen=0.9", "auto", None, ("gen", "clear", False), None),
        ("gen=0.9", "jev-latest", None, ("gen", "clear", False), None),
        ("gen=0.6", "auto", None, ("judge", "close_call", False), None),
        ("gen=0.9 gen.mass=0.3", "auto", None, ("judge", "low_label_mass", False), None),
        ("gen=0.9 gen.mass=0.001", "auto", None, ("judge", "low_label_mass", False), None),
        ("gen=0.6 judge.mass=0.001", "auto", None, ("gen", "judge_failed", True), None),
        ("gen=0.6", "gen", None, ("gen", "named", False), None),
        ("gen.mass=0.3", "gen", None, ("gen", "named", True), None),
        ("judge=0.5", "judge", None, ("judge", "named", False), None),
        ("gen=0.6", "auto", 0.1, ("gen", "clear", False), True),
        ("gen=0.25", "auto", 0.3, ("gen", "close_call", False), False),
        ("gen=0.35", "auto", {"gen": 0.3}, ("gen", "close_call", False), True),
        (
            "gen=0.35 judge=0.6",
            "auto",
            {"gen": 0.3, "judge": 0.7},
            ("judge", "close_call", False),
            False,
        ),
        ("judge=0.6", "judge", {"judge": 0.5}, ("judge", "named", False), True),
    ],
)
async def test_who_answers_and_why(folder, state, model, threshold, expected, passed):
    async with virtual(folder) as daemon:
        reply = await daemon.judge(noul(state, model, threshold=threshold))
    assert how(reply) == expected
    assert (reply["model"], reply["hotseat"]["reason"], reply["hotseat"]["degraded"]) == expected
    assert reply["answers"]["q0"].get("passed") is passed


async def test_a_verdict_does_not_hang_on_which_model_is_resident(folder):
    async with virtual(folder) as daemon:
        await daemon.judge(noul(model="judge"))
        assert (await daemon.judge(noul("gen=0.9 judge=0.1")))["model"] == "gen"


@pytest.mark.parametrize(
    ("model", "threshold"),
    [("judge", 0.3), ("auto", {"judge": 0.3}), ("auto", {"gen": 0.3, "x": 0.1})],
)
async def test_a_threshold_is_never_applied_to_another_scale(folder, model, threshold):
    async with virtual(folder) as daemon:
        error = await failure(daemon.judge(noul(model=model, threshold=threshold)))
    assert error.fault is Fault.INVALID_REQUEST


async def test_a_read_with_next_to_nothing_on_the_labels_is_an_error(folder):
    async with virtual(folder) as daemon:
        error = await failure(daemon.judge(noul("gen.mass=0.001", "gen")))
    assert error.fault is Fault.UNTRUSTED_READ


async def test_a_scores_threshold_applies_from_a_level_up(folder):
    request = noul("gen=0.4", "gen", threshold=0.5)
    request["questions"] = {"q0": {"type": "score", "criteria": ["low", "middle", "high"]}}
    async with virtual(folder) as daemon:
        assert (await daemon.judge(request))["answers"]["q0"]["passed"] is False
        request["hotseat"]["at_least"] = 1
        assert (await daemon.judge(request))["answers"]["q0"]["passed"] is True
        request["hotseat"]["at_least"] = 3
        assert "last level" in (await failure(daemon.judge(request))).message


async def test_one_requests_close_calls_share_a_load_and_each_answer_says_who_gave_it(folder):
    request = noul()
    odds = [0.6, 0.99, 0.5, 0.01, 0.4, 0.9, 0.95]
    request["questions"] = {
        f"q{n}": {"type": "noul", "instructions": f"gen={p}"} for n, p in enumerate(odds)
    }
    async with virtual(folder) as daemon:
        reply = await daemon.judge(request)
    assert [how(reply, name)[0] for name in reply["answers"]] == ["judge", "gen"] * 3 + ["gen"]
    assert (reply["model"], reply["hotseat"]["route"]) == ("gen", "mixed")
    assert daemon.loads() == {"gen": 1, "judge": 1}


async def test_waiting_close_calls_share_a_load(folder):
    async with virtual(folder) as daemon:
        replies = await asyncio.gather(*(daemon.judge(noul(f"gen=0.5 {n}")) for n in range(10)))
    assert {reply["model"] for reply in replies} == {"judge"}
    assert daemon.loads() == {"gen": 1, "judge": 1}


async def test_a_close_call_is_degraded_when_the_judge_cannot_be_had(folder):
    for judge in (None, "gen"):
        async with virtual(folder, judge=judge) as daemon:
            assert how(await daemon.judge(noul("gen=0.5"))) == ("gen", "no_judge", True)
    for step in ("prepare", "load"):
        async with virtual(folder) as daemon:
            daemon.drivers["judge"].faults[step] = HotseatError(Fault.BAD_MODEL_FILE, "Damaged.")
            assert how(await daemon.judge(noul("gen=0.5"))) == ("gen", "judge_failed", True)


async def test_with_no_generator_the_judge_answers(folder):
    async with virtual(folder, generator=None) as daemon:
        assert how(await daemon.judge(noul(threshold=0.5))) == ("judge", "only_model", False)


async def test_a_question_that_the_judge_cannot_take_is_never_routed_to_it(folder):
    request = noul("gen=0.5")
    request["questions"]["team"] = {"type": "choice", "criteria": {"a": None, "b": None}}
    async with virtual(folder, {"judge": {"prompt": "qwen3-reranker"}}) as daemon:
        answers = (await daemon.judge(request))["answers"].values()
        assert [(one["hotseat"]["format"], one["hotseat"]["reason"]) for one in answers] == [
            ("qwen3-reranker@1", "close_call"),
            ("chat@1", "judge_cannot_take"),
        ]
        assert "only noul" in (await failure(daemon.judge(request | {"model": "judge"}))).message


async def test_auto_takes_the_best_answer_that_can_arrive_in_time(folder):
    async with virtual(folder) as daemon:
        for model in ("gen", "judge"):
            await daemon.judge(noul(model=model))
        from_judge = await daemon.judge(noul(deadline_s=1, threshold={"gen": 0.5, "judge": 0.5}))
        await asyncio.sleep(3)
        assert daemon.status()["resident"] == ["gen"]
        close_call = await daemon.judge(noul("gen=0.5", deadline_s=1))
        await asyncio.sleep(3)
        assert daemon.status()["resident"] == ["gen"]
        await daemon.judge(noul(model="judge"))
        error = await failure(daemon.judge(noul(deadline_s=1, threshold=0.5)))
    assert error.fault is Fault.DEADLINE
    for reply, model in ((from_judge, "judge"), (close_call, "gen")):
        assert how(reply) == (model, "deadline", True)


async def test_a_failed_computation_is_an_error_that_a_retry_does_not_inherit(folder, monkeypatch):
    async with virtual(folder) as daemon:
        with monkeypatch.context() as broken:
            broken.setattr(Steering, "ending", lambda _: Done(Reading((0.0, 0.0))))
            assert (await failure(daemon.judge(noul()))).fault is Fault.UNTRUSTED_READ
        assert how(await daemon.judge(noul())) == ("gen", "clear", False)


@pytest.mark.parametrize(("options", "is_used"), [(2, True), (48, True), (77, False)])
async def test_a_lesson_from_jevk5s_first_version_holds_if_its_reads_are_the_same(
    folder, options, is_used
):
    question = {"type": "choice", "criteria": dict.fromkeys(map(str, range(options)))}
    calibration = {"slope": 1, "offsets": [0] * options}
    fit = {
        "model": "gen",
        "fingerprint": "",
        "prompt_digest": "3571705031131463",
        "calibration": calibration,
    }
    lesson = LESSON | {"question": question, "generator": fit, "judge": None, "at_least": None}
    async with virtual(folder, {"gen": {"prompt": "jevk5"}}) as daemon:
        await daemon.request("POST", "/hotseat/lessons", lesson)
        reply = await daemon.judge(noul(lesson=lesson["name"]) | {"questions": {"q": question}})
    assert reply["answers"]["q"]["hotseat"]["lesson"]["used"] is is_used
