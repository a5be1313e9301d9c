"""Runs a daemon for the length of a block: for the demo, the benchmarks and the tests."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import Any

from scheduler import places
from scheduler.aliases import Json
from scheduler.client import Client
from scheduler.errors import Fault, HotseatError

HOTSEAT = (sys.executable, "-P", "-m", "scheduler")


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
    config.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in values.items()))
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
        give_up_s = time.monotonic() + within_s
        while not answers(client):
            if process.poll() is not None or time.monotonic() > give_up_s:
                message = f"The daemon did not start:\n{log.read_text()}"
                raise HotseatError(Fault.CANNOT_START, message)
            time.sleep(0.02)
        yield Launched(process, client, config, socket, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(within_s)
        process.kill()
        process.wait()


def answers(client: Client) -> bool:
    try:
        return bool(client.status())
    except HotseatError:
        return False


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)
