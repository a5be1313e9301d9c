"""Copies of models that hotseat keeps in Ollama for a while. A copy shares its model's files.

OpenAI's and Anthropic's formats cannot carry runner options, so a request in one of them would
reload its model with the Modelfile's. It goes to a copy whose Modelfile has the right ones.
"""

import logging
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

from scheduler.aliases import Json
from scheduler.engines.ollama.client import OllamaClient
from scheduler.errors import Fault, HotseatError

log = logging.getLogger(__name__)

CREATE_WITHIN_S = 60
DELETE_WITHIN_S = 2


def is_alias(name: str) -> bool:
    return re.match(r"hotseat-[0-9a-f]{16}/", name) is not None


@dataclass(slots=True)
class Alias:
    model: str
    digest: str  # the model's, when it was copied
    parameters: Json | None = None  # None while it is being made


class Aliases:
    """Makes the copies, and deletes them, so that they keep no deleted model's files on disk."""

    def __init__(self, client: OllamaClient, state_dir: Path) -> None:
        self._client = client
        # Two daemons can share an Ollama, and each must leave the other's copies alone.
        self._prefix = f"hotseat-{xxhash.xxh32_hexdigest(bytes(state_dir))}"
        self._made: dict[str, Alias] = {}
        self._held: list[str] = []

    async def with_parameters(self, model: str, digest: str, parameters: Json) -> str:
        """If Ollama cannot make the copy, the model itself serves, at the cost of a reload."""
        name = self._name(model, "parameters")
        if self._made.get(name) == Alias(model, digest, parameters):
            return name
        alias = self._made[name] = Alias(model, digest)
        body = {"model": name, "from": model, "parameters": parameters, "stream": False}
        try:
            await self._client.ask("/api/create", body, CREATE_WITHIN_S)
        except HotseatError as error:
            if error.fault is Fault.ENGINE_AWAY:
                raise
            log.warning("cannot copy %s with its options, so it may be reloaded: %s", model, error)
            return model
        alias.parameters = parameters
        return name

    def forget(self, name: str) -> None:
        self._made.pop(name, None)

    @asynccontextmanager
    async def holding(self, model: str) -> AsyncIterator[str]:
        """A name that leads to the model's present weights, whatever becomes of its own name."""
        self._held.append(name := self._name(model, "held"))
        try:
            with suppress(HotseatError):
                await self._client.ask("/api/copy", {"source": model, "destination": name})
            yield name
        finally:
            self._held.remove(name)

    async def delete_outdated(self, tags: Mapping[str, Json]) -> None:
        """Those of an earlier daemon too."""
        for name in [name for name in tags if name.startswith(self._prefix)]:
            alias = self._made.get(name)
            is_current = alias and tags.get(alias.model, {}).get("digest") == alias.digest
            if not is_current and name not in self._held:
                await self._delete(name)

    async def delete_all(self) -> None:
        for name in [*self._made, *self._held]:
            await self._delete(name)

    async def _delete(self, name: str) -> None:
        self.forget(name)
        with suppress(HotseatError):
            await self._client.ask("/api/delete", {"model": name}, DELETE_WITHIN_S, "DELETE")

    def _name(self, model: str, purpose: str) -> str:
        """It ends as the model's name does, since Ollama chooses some prompt formats by name."""
        own = xxhash.xxh32_hexdigest(f"{purpose} {model}".encode())
        return f"{self._prefix}{own}/{model.rpartition('/')[2]}"
