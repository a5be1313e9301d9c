"""Each request goes to a real Ollama, and through hotseat. Only the manual can excuse a change."""

import json
import re
from pathlib import Path

import httpx
import pytest

from tests.ollama.cases import BLOB, DIGEST, every_case
from tests.ollama.conftest import in_front_of
from tests.support.ollama import Registry, in_a_thread

MANUAL = (Path(__file__).parents[2] / "docs/ollama.md").read_text()
LIST = MANUAL.partition("## What differs from Ollama alone")[2].partition("\n## ")[0]
ALLOWED = re.findall(r"^\| (.+?) \|", LIST, re.MULTILINE)[1:]
# These differ between any two requests to Ollama.
CHANCE = re.compile(r"(.*_)?(id|duration|at)|created|nonce")


def parsed(response):
    """A list of the reply's objects and other lines."""

    def one(line):
        try:
            return json.loads(line.removeprefix("data: "))
        except ValueError:
            return line

    return [one(line) for line in response.text.split("\n")]


def comparable(value, number=float):
    if isinstance(value, float):
        return number(value)
    if isinstance(value, list):
        return [comparable(one, number) for one in value]
    if not isinstance(value, dict):
        return value
    is_model = value.get("object") == "model"
    return {
        key: "any" if CHANCE.fullmatch(key) and not is_model else comparable(one, number)
        for key, one in value.items()
    }


def roughly(number):
    """The prompt cache moves a log-probability a little. An embedding's values are far smaller."""
    return pytest.approx(number, rel=0.2, abs=0.002)


def take_additions(objects):
    """Removes what the row `Additions` allows, and returns the `hotseat` objects."""
    accounts = []
    for one in (one for one in objects if isinstance(one, dict)):
        accounts += [one.pop("hotseat")] if "hotseat" in one else []
        one.pop("error_type", None)
        for key in one.keys() & {"modelfile", "parameters"}:  # Ollama's order of lines is random
            one[key] = sorted(one[key].splitlines())
        if isinstance(error := one.get("error"), dict):
            error.pop("code", None)
        if one.get("object") == "list":
            one.pop("models", None)
        for key, name in (("models", "name"), ("data", "id")):
            if isinstance(one.get(key), list):
                kept = [m for m in one[key] if m.get(name) not in ("gen", "judge", "auto")]
                one[key] = sorted(kept, key=lambda m: m.get(name, ""))  # Ollama's ties are random
    return accounts


def summary(response):
    objects = [one for one in parsed(response) if one != ""]
    accounts = take_additions(objects)
    kind = response.headers.get("content-type", "").partition(";")[0]
    return [response.status_code, kind, *objects], accounts


@pytest.fixture(scope="module")
def alone(server):
    with in_a_thread(Registry, manifests={}) as registry:
        cases = every_case(registry.address)
        server.http.post(f"/api/blobs/{DIGEST}", content=BLOB)  # no route deletes one
        yield [(case, case.send(server.http)) for case in cases]


@pytest.mark.parametrize("table", [{}, {"context": 8192}], ids=["defaults", "a context"])
def test_hotseat_answers_as_ollama_does(alone, ollama, folder, models, table):
    assert "Additions" in ALLOWED
    names, loads = ollama.names(), ollama.loads()
    tables = {"gen": {"engine": "ollama", "name": "writer:small", **table}}
    stack = in_front_of(ollama, folder, models, tables, memory={"residency": "auto"})
    with stack as (daemon, api), httpx.Client(base_url=api._client.base_url, timeout=60) as http:
        wrong = []
        for case, direct in alone:
            (expected, _), (got, accounts) = summary(direct), summary(case.send(http))
            if case.differs:
                is_right = case.differs in ALLOWED and got[0] == case.status
            else:
                is_right = comparable(got) == comparable(expected, roughly)
            cuts = [account.get("cut") for account in accounts]
            if not is_right or cuts not in ([case.cut], [] if case.cut is None else None):
                wrong.append(f"{case}\n  alone: {expected!s:.700}\n  ours:  {got!s:.700} {cuts}")
        assert not wrong, "\n".join(wrong)
        # Once for each of the three sets of weights, whatever the route and the name.
        assert ollama.loads() - loads == daemon.client.status()["loads"] == 3
        assert not daemon.client.status()["ollama"]["bypasses"]
    assert ollama.names() == names


def test_the_cases_use_every_row_of_the_list_and_reach_real_routes(alone):
    assert {case.differs for case, _ in alone} == {None, *ALLOWED} - {"Additions"}
    missing = {case.route.split()[1] for case, reply in alone if "page not found" in reply.text}
    assert missing == {"/nothing", "/v1/messages/count_tokens"}
    served = [reply.text for case, reply in alone if reply.is_success]
    for field in ('"tool_calls"', '"tool_use"', '"function_call"', '"thinking"', '"reasoning"'):
        assert any(field in text for text in served), field
    assert any(text.count('"done":false') > 20 and '"done":true' not in text for text in served)
