from contextlib import contextmanager
from functools import partial

import ollama as official
import pytest
from filelock import FileLock

from scheduler.launch import launch, write_settings
from tests.support import ollama as support
from tests.support.daemons import ONE, until
from tests.support.programs import program


def _fill(server, models):
    server.add("writer:small", models["small"])
    server.add("other", models["large"])
    server.add_embedder("embedder")
    twin = partial(server.derive, model="writer:small")
    twin("caller", template=support.TOOL_TEMPLATE, parameters={"temperature": 0})
    twin("thinker", template=support.THINKING_TEMPLATE)
    twin("narrow", parameters={"top_k": 1})
    server.derive("cramped", "other", parameters={"num_ctx": 256})


@pytest.fixture(scope="session")
def server(tmp_path_factory, models, worker_id):
    """Each process of a parallel run has its own, with links to models that are made once."""
    shared = tmp_path_factory.getbasetemp()
    made = (shared if worker_id == "master" else shared.parent) / "ollama-models"
    with FileLock(f"{made}.lock"):
        if not made.exists():
            with support.serving(program("ollama"), tmp_path_factory.mktemp("first")) as first:
                _fill(first, models)
            first.models.rename(made)
    with support.serving(program("ollama"), tmp_path_factory.mktemp("ollama"), made) as server:
        yield server


@pytest.fixture
def ollama(server):
    if server.process.poll() is not None:
        server.start()
    server.empty()
    return server


@contextmanager
def in_front_of(ollama, folder, models, /, tables=(), **settings):
    """The generator `gen` is in Ollama, and the judge in llama.cpp. `api` is Ollama's client."""
    listen = f"127.0.0.1:{support.free_port()}"
    pair = {
        "gen": {"engine": "ollama", "name": "writer:small", "context": 1024},
        "judge": {"source": models["small"], "context": 1024},
    }
    values = {"generator": "gen", "judge": "judge", "memory": ONE, "listen": listen}
    values |= {"ollama": {"url": ollama.url}, "models": pair | dict(tables)}
    with launch(write_settings(folder, values | settings)) as daemon:
        models_of = lambda: daemon.client.status()["models"].values()  # noqa: E731
        until(lambda: all(model["state"] != "preparing" for model in models_of()))
        yield daemon, official.Client(f"http://{listen}")
    assert "Traceback" not in daemon.log.read_text()


@pytest.fixture
def stack(folder, ollama, models):
    return partial(in_front_of, ollama, folder, models)
