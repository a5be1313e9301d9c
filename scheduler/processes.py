"""Looks at other programs' processes, which may exit or refuse at any moment."""

from collections.abc import Iterator
from contextlib import suppress

import psutil

# On macOS, psutil lets a system call's own error through now and then, or fails in reporting it.
PROCESS_ERRORS = (psutil.Error, OSError, SystemError)


def command_lines() -> Iterator[tuple[psutil.Process, list[str]]]:
    """Of every process that will show one."""
    for pid in psutil.pids():
        with suppress(*PROCESS_ERRORS):
            process = psutil.Process(pid)
            yield process, process.cmdline()
