"""Shows, on a terminal, what the daemon is doing while a command waits."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scheduler.client import Client
from scheduler.errors import HotseatError

REFRESH_S = 0.5


@contextmanager
def waiting(client: Client) -> Iterator[None]:
    """Stays out of the way of a quick answer."""
    done = threading.Event()

    def show() -> None:
        if done.wait(REFRESH_S):
            return
        from rich.console import Console
        from rich.text import Text

        from scheduler.reports.status import activity

        with Console(stderr=True).status("") as spinner, suppress(HotseatError):
            while not done.is_set():
                spinner.update(Text(activity(client.status())))
                done.wait(REFRESH_S)

    thread = threading.Thread(target=show, daemon=True)
    if sys.stderr.isatty():
        thread.start()
    try:
        yield
    finally:
        done.set()
        if thread.is_alive():
            thread.join(0.05)  # long enough to clear its line, not to wait for a frozen daemon
