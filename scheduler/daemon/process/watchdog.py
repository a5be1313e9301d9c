"""Tells systemd that the daemon is ready, and that its loop still turns (see sd_notify(3))."""

import asyncio
import logging
import os
import socket

log = logging.getLogger(__name__)

PINGS_PER_TIMEOUT = 4


class Watchdog:
    """Sends systemd its notifications. It does nothing under any other supervisor."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no worker inherits them.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._timeout_s = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6

    def ready(self) -> None:
        self._notify(b"READY=1")
        if self._timeout_s:
            self._ping()

    def stopping(self) -> None:
        self._notify(b"STOPPING=1")

    def _ping(self) -> None:
        self._notify(b"WATCHDOG=1")
        asyncio.get_running_loop().call_later(self._timeout_s / PINGS_PER_TIMEOUT, self._ping)

    def _notify(self, state: bytes) -> None:
        if not self._address:
            return
        address = f"\0{self._address[1:]}" if self._address[0] == "@" else self._address
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(state, socket.MSG_DONTWAIT, address)
        except OSError as error:
            log.warning("cannot tell systemd %s: %s", state.decode(), error)
