from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler.errors import Fault
from scheduler.launch import launch
from tests.support.daemons import FAKE, failure, fake, fake_model, fake_settings, journal, noul


@pytest.fixture(scope="module")
def client(module_folder):
    with fake(module_folder) as daemon:
        yield daemon.client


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
def test_who_answers_and_why(client, state, model, threshold, expected, passed):
    reply = client.judge(noul(state, model, threshold=threshold))
    assert how(reply) == expected
    assert (reply["model"], reply["hotseat"]["reason"], reply["hotseat"]["degraded"]) == expected
    assert reply["answers"]["q0"].get("passed") is passed


def test_a_verdict_does_not_hang_on_which_model_is_resident(client):
    client.judge(noul(model="judge"))
    assert client.judge(noul("gen=0.9 judge=0.1"))["model"] == "gen"


@pytest.mark.parametrize(
    ("model", "threshold"),
    [("judge", 0.3), ("auto", {"judge": 0.3}), ("auto", {"gen": 0.3, "x": 0.1})],
)
def test_a_threshold_is_never_applied_to_another_scale(client, model, threshold):
    assert (
        failure(client.judge, noul(model=model, threshold=threshold)).fault is Fault.INVALID_REQUEST
    )


def test_a_read_with_next_to_nothing_on_the_labels_is_an_error(client):
    assert failure(client.judge, noul("gen.mass=0.001", "gen")).fault is Fault.UNTRUSTED_READ


def test_a_scores_threshold_applies_from_a_level_up(client):
    request = noul("gen=0.4", "gen", threshold=0.5)
    request["questions"] = {"q0": {"type": "score", "criteria": ["low", "middle", "high"]}}
    assert client.judge(request)["answers"]["q0"]["passed"] is False
    request["hotseat"]["at_least"] = 1
    assert client.judge(request)["answers"]["q0"]["passed"] is True
    request["hotseat"]["at_least"] = 3
    assert "last level" in failure(client.judge, request).message


def test_one_requests_close_calls_share_a_load_and_each_answer_says_who_gave_it(client):
    request = noul()
    odds = [0.6, 0.99, 0.5, 0.01, 0.4, 0.9, 0.95]
    request["questions"] = {
        f"q{n}": {"type": "noul", "instructions": f"gen={p}"} for n, p in enumerate(odds)
    }
    client.judge(noul())
    loads = client.status()["loads"]
    reply = client.judge(request)
    assert [how(reply, name)[0] for name in reply["answers"]] == ["judge", "gen"] * 3 + ["gen"]
    assert (reply["model"], reply["hotseat"]["route"]) == ("gen", "mixed")
    assert client.status()["loads"] == loads + 1


def test_waiting_close_calls_share_a_load(folder):
    with fake(folder, {"load_s": 0.5}) as daemon, ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(daemon.client.judge, [noul(f"gen=0.5 {n}") for n in range(10)]))
    assert {reply["model"] for reply in replies} == {"judge"}
    assert journal(folder, "load") == [("gen", "load"), ("judge", "load")]


def test_a_close_call_is_degraded_when_the_judge_cannot_be_had(folder):
    with fake(folder, judge=None) as daemon:
        assert how(daemon.client.judge(noul("gen=0.5"))) == ("gen", "no_judge", True)
    config = fake_settings(folder)
    (folder / "judge.model").unlink()
    with launch(config, FAKE) as daemon:
        assert how(daemon.client.judge(noul("gen=0.5"))) == ("gen", "judge_failed", True)


def test_with_no_generator_the_judge_answers(folder):
    with fake(folder, generator=None) as daemon:
        assert how(daemon.client.judge(noul(threshold=0.5))) == ("judge", "only_model", False)


def test_a_question_that_the_judge_cannot_take_is_never_routed_to_it(folder):
    judge = fake_model(folder, "judge") | {"prompt": "qwen3-reranker"}
    models = {"gen": fake_model(folder, "gen"), "judge": judge}
    request = noul("gen=0.5")
    request["questions"]["team"] = {"type": "choice", "criteria": {"a": None, "b": None}}
    with fake(folder, models=models) as daemon:
        how = [one["hotseat"] for one in daemon.client.judge(request)["answers"].values()]
        assert [(one["format"], one["reason"]) for one in how] == [
            ("qwen3-reranker@1", "close_call"),
            ("chat@1", "judge_cannot_take"),
        ]
        assert "only noul" in failure(daemon.client.judge, request | {"model": "judge"}).message
