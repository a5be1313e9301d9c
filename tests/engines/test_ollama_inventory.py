"""A model that is pulled again, while Ollama still lists the runner of its old weights."""

import asyncio

import pytest

from scheduler.engines.ollama import inventory
from scheduler.engines.ollama.client import OllamaClient
from scheduler.memory.sensor import Sensor
from tests.support.todays_ollama import todays_ollama

NAME = "gemma:latest"


async def after_a_pull(address, knew_the_runner):
    client = OllamaClient(f"http://{address}")
    seen = inventory.Inventory(client, Sensor())
    try:
        await client.ask("/api/generate", {"model": NAME, "stream": False})
        if knew_the_runner:
            await seen.refresh()
        await client.ask("/api/copy", {"source": "nomic", "destination": NAME})
        await seen.refresh(tags=True)
        await seen.details(NAME, seen.tags[NAME]["digest"])
        await seen.refresh()
        return seen
    finally:
        await client.close()


@pytest.fixture
def address(monkeypatch):
    monkeypatch.setattr(inventory, "LOOK_AGAIN_S", -1)
    with todays_ollama() as today:
        yield today.address


@pytest.mark.parametrize("knew_the_runner", [False, True])
def test_the_new_weights_keep_the_name_by_which_they_are_unloaded(address, knew_the_runner):
    seen = asyncio.run(after_a_pull(address, knew_the_runner))
    assert seen.name_for("/blobs/b") == NAME


def test_the_old_runner_is_not_taken_for_one_of_the_new_weights(address):
    assert list(asyncio.run(after_a_pull(address, knew_the_runner=True)).runners) == ["/blobs/a"]
