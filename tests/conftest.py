import os
import tempfile
from pathlib import Path

import pytest

from scheduler.demo import standins
from tests.support import tiny


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside():
    for name in [name for name in os.environ if name.upper().startswith("HOTSEAT_")]:
        del os.environ[name]


def _short_folder():
    """pytest's own folders are too long for a socket's path."""
    with tempfile.TemporaryDirectory(prefix="hs-", dir="/tmp") as path:
        yield Path(path)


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
