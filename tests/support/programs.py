import os
import shutil

import psutil
import pytest

needs_prlimit = pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs prlimit")


def program(*names):
    """The path of the first that is installed. With none, a test is skipped, and in CI fails."""
    for path in filter(None, map(shutil.which, names)):
        return path
    return lacking(f"{names[0]} is not on the PATH")


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)
