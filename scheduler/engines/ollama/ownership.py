"""Keeps across a restart which of Ollama's runners hotseat loaded, and how."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from scheduler.engines.ollama.launches import Launch
from scheduler.files import write_atomically

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class StoredLaunches:
    version: Literal[1]
    by_weights: dict[str, Launch]


STORED = TypeAdapter(StoredLaunches)


class OwnershipFile:
    """If this file is lost, what hotseat left loaded counts as another program's."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "ollama.json"
        self._saved: dict[str, Launch] = {}

    def read(self) -> dict[str, Launch]:
        with suppress(OSError, ValueError):
            self._saved = STORED.validate_json(self._path.read_bytes()).by_weights
        return dict(self._saved)

    async def save(self, ours: dict[str, Launch]) -> None:
        settled = {weights: launch for weights, launch in ours.items() if launch.context}
        if settled == self._saved:
            return
        self._saved, text = settled, STORED.dump_json(StoredLaunches(1, settled)).decode()
        try:
            await asyncio.to_thread(write_atomically, self._path, text)
        except OSError as error:
            log.warning("cannot write %s: %s", self._path, error.strerror)
