"""Checks a set-up, with or without a daemon. Nothing is loaded or downloaded."""

import asyncio
import os
import socket
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from scheduler import places
from scheduler.aliases import Json
from scheduler.client import Client
from scheduler.daemon.process.sockets import LONGEST_PATH_BYTES
from scheduler.errors import HotseatError
from scheduler.reports.status import bypass_notes
from scheduler.service.control import system_manager
from scheduler.service.privacy import why_denied
from scheduler.settings import Settings, load_settings
from scheduler.setup import mac_readings
from scheduler.setup.findings import Finding, Level
from scheduler.setup.models import check_models
from scheduler.validation import loopback


def examine(config: Path | None) -> list[Finding]:
    try:
        settings, path = load_settings(config), places.read_config(config)[0]
    except HotseatError as error:
        return [Finding(Level.FAULT, "settings", error.message)]
    if not settings.models and not settings.ollama:
        return [Finding(Level.FAULT, "settings", f"{path} names no models. Run `hotseat init`.")]
    try:
        status = Client(settings.socket).status()
    except HotseatError:
        status = None
    return [
        Finding(Level.OK, "settings", str(path)),
        *(_running(settings, status) if status else _not_running(settings)),
        *_guarded_folders(settings, path, is_running=bool(status)),
        *asyncio.run(check_models(settings, status)),
        *(mac_readings.check() if sys.platform == "darwin" else ()),
    ]


def _guarded_folders(settings: Settings, config: Path, is_running: bool) -> Iterator[Finding]:
    """A daemon that runs may have been given access, or have been started in a terminal."""
    if system_manager().guards_folders and (denied := why_denied(settings, config)):
        yield Finding(Level.NOTE if is_running else Level.FAULT, "service", denied)


def _running(settings: Settings, status: Json) -> Iterator[Finding]:
    path = settings.socket
    if stat.S_IMODE(path.stat().st_mode) & 0o077:
        yield Finding(
            Level.FAULT, "socket", f"Others can connect to {path}. Run `chmod 600` on it."
        )
    else:
        yield Finding(Level.OK, "socket", f"The daemon answers on {path}.")
    roles = status["generator"], status["judge"]
    if status.get("settings_changed"):
        yield Finding(Level.FAULT, "daemon", places.CHANGED_SETTINGS)
    elif roles != (settings.generator, settings.judge) or settings.models.keys() - status["models"]:
        yield Finding(Level.FAULT, "daemon", "It runs with other settings. Restart it.")
    if error := status["jobs_error"]:
        yield Finding(Level.FAULT, "daemon", f"Lasting jobs are held up. {error}")
    if error := status["history_error"]:
        yield Finding(
            Level.FAULT, "daemon", f"History cannot be written ({error}). Free some disk."
        )
    for note in bypass_notes(status["ollama"]) if status["ollama"] else ():
        mend = f"http://{settings.listen}" if settings.listen else "hotseat: set `listen`"
        yield Finding(Level.FAULT, "ollama", f"{note} Point that program at {mend}.")
    for name in status["stale_lessons"]:
        yield Finding(Level.FAULT, "lessons", f"{name} is stale. Run `hotseat teach` again.")


def _not_running(settings: Settings) -> Iterator[Finding]:
    path, start = settings.socket, "Run `hotseat service install`, or `hotseat serve`."
    if places.is_claimed(path):
        mend = "If that lasts, run `hotseat service restart --now`."
        yield Finding(Level.FAULT, "socket", f"A daemon holds {path}, but does not answer. {mend}")
        return
    yield Finding(Level.NOTE, "socket", f"No daemon answers on {path}. {start}")
    if len(bytes(path)) > LONGEST_PATH_BYTES:
        yield Finding(
            Level.FAULT, "socket", f"The path is over {LONGEST_PATH_BYTES} bytes. Set `socket`."
        )
    for key, folder in (("socket", path.parent), ("state_dir", settings.state_dir)):
        nearest = next(place for place in (folder, *folder.parents) if place.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            yield Finding(Level.FAULT, "socket", f"Cannot write in {nearest}. Set `{key}`.")
    if settings.listen:
        try:
            socket.create_connection(loopback(settings.listen), timeout=1).close()
        except OSError:
            return
        yield Finding(Level.FAULT, "socket", f"{settings.listen} is taken. Change `listen`.")
