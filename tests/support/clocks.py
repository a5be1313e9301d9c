"""A daemon whose wall clock can be moved. Its monotonic clock and the machine's stay true."""

import sys
from pathlib import Path

import scheduler

# Its workers do not inherit the library.
RUN = "import os, runpy; del os.environ['LD_PRELOAD']; runpy.run_path({!r}, run_name='__main__')"
HOTSEAT_MAIN = str(Path(scheduler.__file__).with_name("__main__.py"))


def library():
    return next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


class WallClock:
    def __init__(self, folder):
        self._file = folder / "clock"
        self.move(0)

    def move(self, offset_s):
        """From the true time. The daemon sees it within a second."""
        partial = self._file.with_suffix(".partial")
        partial.write_text(f"{offset_s:+d}\n")
        partial.replace(self._file)

    def clean_up_after(self, pid):
        """For a daemon that was killed: the library only removes its shared memory at exit."""
        for path in Path("/dev/shm").glob(f"*faketime_*_{pid}"):
            path.unlink()

    def command(self, script=HOTSEAT_MAIN):
        assert library(), "libfaketime is missing. Debian, Ubuntu: sudo apt install libfaketime"
        variables = {
            "LD_PRELOAD": library(),
            "FAKETIME_TIMESTAMP_FILE": self._file,
            "FAKETIME_CACHE_DURATION": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
            "FAKETIME_FORCE_MONOTONIC_FIX": 0,  # with it, timed waits spin
            "NO_FAKE_STAT": 1,
        }
        settings = (f"{name}={value}" for name, value in variables.items())
        return ("env", *settings, sys.executable, "-P", "-c", RUN.format(script))
