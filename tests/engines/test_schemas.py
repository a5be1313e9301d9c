"""A schema that cannot be enforced is refused before any load, and never reaches a worker."""

import asyncio

import pytest

from scheduler.engines.schemas import trials
from scheduler.errors import Fault
from tests.support.daemons import chat, failure, fake, http, journal


def chain(length, link=lambda reference: reference):
    links = {str(n): link({"$ref": f"#/$defs/{n + 1}"}) for n in range(length)}
    return {"$defs": links | {str(length): {"type": "integer"}}, "$ref": "#/$defs/0"}


def holding(schema):
    return {"type": "object", "properties": {"a": schema}, "required": ["a"]}


def nested(depth):
    return holding(nested(depth - 1)) if depth else {"type": "integer"}


def asking_for(schema):
    return chat(response_format={"type": "json_schema", "json_schema": {"schema": schema}})


BAD = {
    "a chain": (chain(5000), "Simplify it"),
    "a chain of objects": (chain(5000, holding), "Simplify it"),
    "many keys": ({"required": [f"key{n}" for n in range(20_000)]}, "Simplify it"),
    "many patterns": (
        {"allOf": [{"type": "string", "pattern": f"x{n}"} for n in range(2000)]},
        "Simplify it",
    ),
    "a long pattern": (holding({"pattern": "a?" * 20_000}), "16,000 characters"),
    "deep nesting": (nested(90), "recursion limit"),
    "a loop": ({"$ref": "#"}, "leads to itself"),
    "an unknown keyword": ({"type": "array", "uniqueItems": True}, "uniqueItems"),
}


@pytest.fixture(scope="module")
def client(module_folder):
    with fake(module_folder) as daemon, http(daemon) as client:
        yield client


@pytest.mark.parametrize("name", BAD)
def test_a_bad_schema_is_refused_with_no_load(client, module_folder, name):
    schema, cause = BAD[name]
    response = client.post("/v1/chat/completions", json=asking_for(schema))
    assert response.status_code == 400 and cause in response.text
    assert journal(module_folder, "load") == []


@pytest.mark.parametrize(
    "schema",
    [
        chain(100, holding),
        {"anyOf": [{"$ref": "#"}, {"type": "integer"}]},
        {"type": "array", "maxItems": 10**9},
        {"enum": [f"value {n}" for n in range(5000)]},
        {"const": "only this"},
    ],
)
def test_a_large_schema_passes_and_is_tried_only_once(monkeypatch, schema):
    tried = trials.SchemaTrials()
    asyncio.run(tried.check(schema))
    monkeypatch.setattr(trials, "COMMAND", ["false"])
    asyncio.run(tried.check(schema))
    assert failure(asyncio.run, tried.check({"type": "null"})).fault is Fault.WORKER_DIED
