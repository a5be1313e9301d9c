"""A worker's end of the pipe to the daemon."""

import ctypes
import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from scheduler.engines.child.messages import LENGTH, frame

PR_SET_PDEATHSIG = 1


class Channel:
    """Receives commands on standard input, and sends reports on standard output."""

    def __init__(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the daemon, which ends us
        os.umask(0o077)
        with suppress(OSError):  # if Linux must kill something, let it be a worker
            Path("/proc/self/oom_score_adj").write_text("500")
        if sys.platform == "linux":  # a frozen worker would never see its pipe close
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        # Libraries that print must not write into the reports.
        self._reports = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._commands: queue.SimpleQueue[object] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def receive(self, timeout_s: float | None) -> object | None:
        try:
            return self._commands.get(timeout=timeout_s)
        except queue.Empty:
            return None

    def has_command(self) -> bool:
        return not self._commands.empty()

    def send(self, call_id: int, report: object) -> None:
        self._reports.write(frame((call_id, report)))
        self._reports.flush()

    def _read(self) -> None:
        """Exits when the pipe closes, even mid-load, so that no worker outlives its daemon."""
        commands = sys.stdin.buffer
        try:
            while header := commands.read(LENGTH.size):
                self._commands.put(pickle.loads(commands.read(LENGTH.unpack(header)[0])))
        finally:
            os._exit(0)  # skips Metal's destructors, which abort on live buffers
