from contextlib import contextmanager

import ollama as official
import pytest

from scheduler.launch import launch, write_settings
from tests.support import ollama as support
from tests.support.daemons import ONE, until
from tests.support.programs import program


@pytest.fixture(scope="package")
def _server(tmp_path_factory, models):
    with support.serving(program("ollama"), tmp_path_factory.mktemp("ollama")) as server:
        server.add("writer:small", models["small"])
        server.add("other", models["large"])
        server.add_embedder("embedder")
        yield server


@pytest.fixture
def ollama(_server):
    if _server.process.poll() is not None:
        _server.start()
    _server.empty()
    return _server


@pytest.fixture
def stack(folder, ollama, models):
    """The generator `gen` is in Ollama, and the judge in llama.cpp. `api` is Ollama's client."""

    @contextmanager
    def start(tables=(), **settings):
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

    return start
