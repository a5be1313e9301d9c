import os
import sys

import pytest

from scheduler.engines.llamacpp import engine
from tests.support import altered_worker


@pytest.fixture
def alter(monkeypatch, tmp_path):
    """Call it to make this test's workers those of `altered_worker.py`."""

    def use(as_gpu=False):
        command = sys.executable, "-P", altered_worker.__file__
        monkeypatch.setattr(engine, "WORKER_COMMAND", command)
        monkeypatch.setenv("NOTES", str(tmp_path))
        monkeypatch.setenv("AS_GPU", "1" if as_gpu else "")

    return use


@pytest.fixture(autouse=True)
def _as_on_a_gpu(request):
    """`AS_GPU=1 pytest tests/engines` shows, without a GPU, what would hold only on a CPU."""
    if os.environ.get("AS_GPU"):
        request.getfixturevalue("alter")(as_gpu=True)
