import inspect
import os
import signal
import tempfile
from pathlib import Path

import pytest

from scheduler.demo import standins
from tests.support import tiny
from tests.support.virtual import run_virtually


def pytest_configure(config):
    """Parallel runs divide the cores: llama.cpp's threads crawl when they must share one."""
    if hasattr(config, "workerinput") and hasattr(os, "sched_setaffinity"):
        cores, run = sorted(os.sched_getaffinity(0)), config.workerinput
        shares = min(run["workercount"], len(cores))
        os.sched_setaffinity(0, cores[int(run["workerid"].removeprefix("gw")) % shares :: shares])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module's tests share servers, so they run in one process. The longest start first."""
    items.sort(key=lambda item: item.path.parent.name not in ("evaluation", "engines"))
    for item in items:
        group = f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside():
    for name in [name for name in os.environ if name.upper().startswith("HOTSEAT_")]:
        del os.environ[name]


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_reaches_commands():
    """A shell starts background jobs with SIGINT ignored, and children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """An `async def` test runs on a virtual clock."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    run_virtually(
        test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
    )
    return True


def _short_folder():
    """pytest's own folders are too long for a socket's path."""
    with tempfile.TemporaryDirectory(prefix="hs-", dir="/tmp") as path:
        yield Path(path).resolve()  # on macOS, /tmp is a link


folder = pytest.fixture(_short_folder, name="folder")
module_folder = pytest.fixture(_short_folder, name="module_folder", scope="module")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    made = tmp_path_factory.mktemp("models")
    return {
        "small": standins.standin(standins.SMALLER),
        "large": standins.standin(standins.LARGER),
        "sliding": tiny.sliding_window(made / "sliding.gguf"),
        "recurrent": tiny.recurrent(made / "recurrent.gguf"),
    }
