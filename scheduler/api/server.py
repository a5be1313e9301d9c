"""Runs the daemon until a signal stops it."""

import asyncio
import logging
import resource
import socket
import sqlite3
from collections.abc import Callable
from types import FrameType

import uvicorn

from scheduler.api import systemone
from scheduler.api.app import make_app
from scheduler.api.connections import LAST_REPLY_S, Connection
from scheduler.daemon.daemon import Daemon
from scheduler.daemon.process import logs, sockets
from scheduler.daemon.process.watchdog import Watchdog
from scheduler.errors import cannot_start
from scheduler.memory.sensor import Sensor
from scheduler.settings import Settings

log = logging.getLogger(__name__)

OPEN_FILES = 10_240  # each waiting request holds one, and macOS allows 256 unless asked
KEEP_ALIVE_S = 600


class HttpServer(uvicorn.Server):
    """uvicorn, starting and stopping the daemon along with itself."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._watchdog = daemon, Watchdog()
        config = uvicorn.Config(
            make_app(daemon),
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            date_header=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=LAST_REPLY_S + 1,
        )
        super().__init__(config)
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = True
        self._loop.call_soon_threadsafe(self._stop.set)

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, which an idle daemon should not."""
        await self._stop.wait()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._daemon.start()
        self._watchdog.ready()
        settings = self._daemon.settings
        log.info(
            "listening on %s", " and ".join(filter(None, [str(settings.socket), settings.listen]))
        )
        if not settings.models:
            log.warning("the settings name no models; add a [models.NAME] table with a `source`")

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._watchdog.stopping()
        self._daemon.intake.holdings.drop_stalled()
        await asyncio.gather(super().shutdown(sockets), self._daemon.stop_work())
        await self._daemon.close()
        log.info("stopped")


def serve(settings: Settings, make_sensor: Callable[[], Sensor] = Sensor) -> None:
    logs.to_stderr()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))

    async def run(listeners: list[socket.socket]) -> None:
        try:
            daemon = Daemon(settings, make_sensor(), systemone.make_reply)
        except (OSError, sqlite3.Error) as error:
            message = f"Cannot open the state in {settings.state_dir}: {error}."
            raise cannot_start(message) from None
        await HttpServer(daemon).serve(listeners)

    with sockets.claim(settings) as listeners:
        asyncio.run(run(listeners))
