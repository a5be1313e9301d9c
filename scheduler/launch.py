"""Starts a daemon for the length of a block, and waits for one to be ready."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from scheduler import places
from scheduler.aliases import Json
from scheduler.client import Client
from scheduler.errors import HotseatError, cannot_start

HOTSEAT = (sys.executable, "-P", "-m", "scheduler")
POLL_S = 0.02


@dataclass(frozen=True)
class Launched:
    process: subprocess.Popen[bytes]
    client: Client
    config: Path
    socket: Path
    log: Path


def write_settings(folder: Path, settings: Json) -> Path:
    """Settings that keep the socket and all state in the folder."""
    config = folder / "config.toml"
    values = {"socket": "hotseat.sock", "state_dir": "state"} | settings
    config.write_text(tomlkit.dumps(json.loads(json.dumps(values, default=str))))
    return config


@contextmanager
def launch(
    config: Path, command: Sequence[str] = HOTSEAT, within_s: float = 30
) -> Iterator[Launched]:
    """The user's HOTSEAT_* variables belong to their own daemon, and are left out."""
    variables = {k: v for k, v in os.environ.items() if not k.upper().startswith("HOTSEAT_")}
    socket = places.beside(config, places.read_config(config)[1]["socket"])
    log = config.with_name("daemon.log")
    with log.open("ab") as output:
        process = subprocess.Popen(
            [*command, "serve", "--config", config], env=variables, stdout=output, stderr=output
        )
    try:
        client = Client(socket)
        comes_true(lambda: answers(client) or process.poll() is not None, within_s, POLL_S)
        if not answers(client):
            raise cannot_start(f"The daemon did not start:\n{log.read_text()}")
        yield Launched(process, client, config, socket, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(within_s)
        process.kill()
        process.wait()


def status_once_prepared(client: Client) -> Json:
    """Waits for downloads, and for each model's header to be read."""
    while any(one["state"] == "preparing" for one in client.status()["models"].values()):
        time.sleep(0.2)
    return client.status()


def answers(client: Client) -> bool:
    try:
        return bool(client.status())
    except HotseatError:
        return False


def comes_true(condition: Callable[[], object], within_s: float, every_s: float = 0.1) -> bool:
    give_up_s = time.monotonic() + within_s
    while not condition():
        if time.monotonic() > give_up_s:
            return False
        time.sleep(every_s)
    return True
