import subprocess
import sys

import pytest

from scheduler.client import Client, Fault, HotseatError
from tests.support.daemons import chat, failure, fake


@pytest.fixture(scope="module")
def daemon(module_folder):
    with fake(module_folder) as daemon:
        yield daemon


def test_it_finds_the_socket_as_the_commands_do(daemon, monkeypatch):
    assert Client(config=str(daemon.config)).socket == Client(str(daemon.socket)).socket
    monkeypatch.setenv("HOTSEAT_CONFIG", str(daemon.config))
    assert Client().status()["generator"] == "gen"
    monkeypatch.setenv("HOTSEAT_SOCKET", "none.sock")
    with pytest.raises(HotseatError, match=r"none\.sock") as caught:
        Client().yes_no("Is it?", "A post.")
    assert caught.value.fault is Fault.NO_DAEMON


def test_a_yes_or_no_says_who_answered_and_why(daemon):
    routed = daemon.client.yes_no("Is it?", "gen=0.6 judge=0.1")
    assert routed.probability == pytest.approx(0.1) and routed.passed is None
    assert (routed.model, routed.route, routed.reason) == ("judge", "judge", "close_call")
    kept = daemon.client.yes_no("Is it?", {"post": "gen=0.6"}, threshold=0.7, deadline_s=60)
    assert (kept.model, kept.passed, kept.close_call, kept.degraded) == ("gen", False, True, False)
    assert daemon.client.request("GET", f"/hotseat/jobs/{kept.job}/history")


def test_a_choice_and_a_score(daemon):
    for choices in (["a", "b"], {"a": "An A", "b": None}):
        chosen = daemon.client.choose("Which?", "judge=0.1", choices, model="judge")
        assert (chosen.choice, chosen.probabilities) == ("b", pytest.approx({"a": 0.1, "b": 0.9}))
    scored = daemon.client.score("How much?", "gen=0.8", ["no", "some", "all"], model="gen")
    assert [scored.score, *scored.probabilities] == pytest.approx([0.3, 0.8, 0.1, 0.1])


def test_generation(daemon):
    written = daemon.client.generate("Go.", system="steps=2", priority="interactive")
    assert (written.text, written.model, written.finish_reason) == ("1 2 ", "gen", "stop")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/chat"])
def test_an_error_is_typed_in_each_wire_format(daemon, path):
    error = failure(daemon.client.request, "POST", path, chat(model="nobody"))
    assert error.fault is Fault.UNKNOWN_MODEL and "nobody" in error.message


def test_easy_mistakes_are_errors(daemon):
    with pytest.raises(TypeError, match="passed"):
        bool(daemon.client.yes_no("Is it?", "A post."))
    with pytest.raises(TypeError, match="list"):
        daemon.client.choose("Which?", "A post.", "ab")
    with pytest.raises(HotseatError, match="treshold"):
        daemon.client.yes_no("Is it?", "A post.", treshold=0.3)


def test_it_imports_nothing_slow():
    code = "import sys, scheduler.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "httpx", "pydantic", "rich"} & set(loaded)
