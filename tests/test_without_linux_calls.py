import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).with_name("support") / "without_linux_calls"
LOOK = """
import os, resource, psutil
print(hasattr(os, "fdatasync"), hasattr(resource, "prlimit"), hasattr(psutil.Process, "rlimit"))
print(hasattr(os, "fsync"), psutil.Process().is_running())
"""


def test_the_calls_that_macos_lacks_can_be_removed_from_a_process():
    variables = os.environ | {"PYTHONPATH": str(FOLDER)}
    seen = subprocess.check_output([sys.executable, "-c", LOOK], env=variables, text=True)
    assert seen == "False False False\nTrue True\n"
