"""`hotseat status --watch`. It goes on through a restart of the daemon."""

import json
import time
from collections.abc import Iterator

from scheduler.aliases import Json
from scheduler.client import Client
from scheduler.errors import HotseatError

REFRESH_S = 1


def watch(client: Client, as_json: bool) -> None:
    if as_json:
        for state in _states(client):
            print(json.dumps(state), flush=True)
    from rich.console import Group
    from rich.live import Live

    from scheduler.reports.status import plain_console, status_view

    console = plain_console()
    with Live(console=console, screen=console.is_terminal, auto_refresh=False) as live:
        for state in _states(client):
            heading = f"hotseat at {time.strftime('%H:%M:%S')}. Ctrl-C ends the watch.\n"
            view = Group(heading, state.get("error") or status_view(state), "")
            if console.is_terminal:
                live.update(view, refresh=True)
            else:
                console.print(view)


def _states(client: Client) -> Iterator[Json]:
    while True:
        try:
            yield client.status()
        except HotseatError as error:
            yield {"error": error.message}
        time.sleep(REFRESH_S)
