"""The official SDK, unchanged, on real models."""

import httpx2
import pytest
from typesafe_sdk import TypeSafeAPIError, TypeSafeClient

from tests.support.daemons import noul
from tests.support.prose import prose

COOKING = {"type": "noul", "instructions": "Is this about cooking?"}


@pytest.fixture
def sdk(daemon):
    transport = httpx2.HTTPTransport(uds=str(daemon.socket))
    with TypeSafeClient(api_key="local", base_url="http://localhost", transport=transport) as sdk:
        yield sdk


def test_every_kind_of_question(sdk):
    reply = sdk.system_one(
        state={"post": "Chop the onions and fry them in butter.", "tags": ["dinner"]},
        questions={
            "cooking": COOKING,
            "described": {"type": "noul", "criteria": {"true": "A recipe", "false": None}},
            "topic": {"type": "choice", "criteria": {"food": "Cooking", "sport": None}},
            "only": {"type": "choice", "criteria": {"one": None}},
            "level": {
                "type": "score",
                "instructions": ["How tasty?"],
                "criteria": ["no", {"a": 1}],
            },
        },
        model="large",
    )
    answers, account = reply.answers, reply.raw_http_response.json()["hotseat"]
    assert reply.model == "large" and reply.request_id == account["job"]
    assert 0 < answers["described"].noul < 1
    assert sum(answers["topic"].probabilities.values()) == pytest.approx(1)
    assert (answers["only"].choice, answers["only"].confidence) == ("one", 1)
    assert list(answers["level"].legend.values()) == ["no", {"a": 1}]
    assert reply.usage.input_tokens == account["tokens_evaluated"] + account["tokens_reused"]
    assert account.keys() >= {"route", "reason", "degraded", "queued_s", "load_s", "run_s"}


def test_the_answer_follows_the_text(sdk):
    def cooking(state):
        return (
            sdk.system_one(state=state, questions={"q": COOKING}, model="large").answers["q"].noul
        )

    assert cooking("Bake the cake for forty minutes.") > 0.55
    assert cooking("The tennis champion won the final in straight sets.") < 0.45


def test_the_default_model_is_routed_and_a_large_body_may_be_compressed(sdk):
    reply = sdk.system_one(state=prose(250, 1), questions={"q": COOKING})
    assert reply.raw_http_response.request.headers["content-encoding"] == "zstd"
    assert reply.raw_http_response.json()["hotseat"]["route"] in ("generator", "judge")
    assert {model.name for model in sdk.models.list().models} == {"auto", "small", "large"}


def test_a_prompt_that_is_too_long_is_refused_and_never_cut(sdk):
    for state in (prose(2500, 1), "x" * 1_000_000):
        with pytest.raises(TypeSafeAPIError, match="Nothing was cut") as caught:
            sdk.system_one(state=state, questions={"q": COOKING})
        assert caught.value.status == 400


def test_the_same_probability_cold_warm_after_a_switch_and_among_53_others(daemon):
    def ask(questions):
        reply = daemon.client.judge(noul(prose(150, "same"), "small", questions))
        return reply["answers"]["q0"]["noul"], reply["hotseat"]

    among, many = ask(54)
    warm, _ = ask(1)
    daemon.client.judge(noul(model="large"))
    switched, after = ask(1)
    for snapshot in (daemon.config.parent / "state/snapshots").glob("v2-*"):
        snapshot.unlink()
    daemon.client.judge(noul(model="large"))
    cold, alone = ask(1)
    assert [among, warm, switched] == pytest.approx([cold] * 3, abs=0.001)
    assert alone["tokens_reused"] == 0 and after["tokens_reused"] > 150 and after["load_s"] > 0
    assert many["tokens_evaluated"] < alone["tokens_evaluated"] + 53 * 20


def test_fifty_alternations_of_writing_and_reading_cost_one_load(daemon):
    daemon.client.judge(noul(model="large"))
    loads = daemon.client.status()["loads"]
    for turn in range(50):
        daemon.client.chat({"messages": [{"role": "user", "content": f"{turn}"}], "max_tokens": 1})
        daemon.client.judge(noul(f"{turn}", threshold=0.5))
    assert daemon.client.status()["loads"] == loads + 1
