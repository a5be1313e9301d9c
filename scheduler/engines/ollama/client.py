"""Requests to Ollama, and its failures as typed errors."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx
from pydantic_core import ValidationError, from_json, to_json

from scheduler.aliases import Json
from scheduler.engines.ollama.shapes import REPLY
from scheduler.engines.protocol import UPSTREAM_MARK
from scheduler.errors import Fault, HotseatError

QUICK_S = 5
LOOP_DETECTED = 508
# An Ollama that is being stopped ends its runners first, and reports that as their failure.
DYING_S = 0.3


class OllamaClient:
    """Sends requests to Ollama, and checks the shape of its replies."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={UPSTREAM_MARK: "1", "content-type": "application/json"},
            timeout=None,
            trust_env=False,
            verify=False,  # plain HTTP on loopback, so no certificates need loading
        )

    async def ask(
        self, path: str, body: Mapping[str, Any] | None = None, timeout_s: float | None = QUICK_S
    ) -> Json:
        with self._reaching():
            response = await self._http.request(
                "GET" if body is None else "POST",
                path,
                content=None if body is None else to_json(body),
                timeout=timeout_s,
            )
        return await self._checked(response.content, response.status_code, is_probe=body is None)

    async def stream(self, path: str, body: Mapping[str, Any]) -> AsyncGenerator[Json]:
        """Closing it hangs up, which is how Ollama is told to stop."""
        with self._reaching():
            async with self._http.stream("POST", path, content=to_json(body)) as response:
                pending = bytearray()
                async for data in response.aiter_raw():
                    pending += data
                    if b"\n" in data:
                        *lines, pending = pending.split(b"\n")
                        for line in filter(None, lines):
                            yield await self._checked(line, response.status_code)
                if pending:
                    yield await self._checked(pending, response.status_code)

    def away(self, cause: object) -> HotseatError:
        message = f"Ollama does not answer at {self.url} ({cause}). Start it, or set `ollama.url`."
        return HotseatError(Fault.ENGINE_AWAY, message)

    async def close(self) -> None:
        await self._http.aclose()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise self.away(str(error) or type(error).__name__) from error

    async def _checked(self, data: bytes | bytearray, status: int, is_probe: bool = False) -> Json:
        if status == LOOP_DETECTED:
            message = f"{self.url} is hotseat itself. Set `ollama.url` to Ollama's own address."
            raise HotseatError(Fault.OWN_UPSTREAM, message)
        try:
            reply = from_json(data, allow_inf_nan=False)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise self.away(f"what is there sent status {status} and no JSON object")
        if "error" not in reply:
            return _well_formed(reply)
        fault = _fault(status, str(reply["error"]))
        if fault is Fault.WORKER_DIED and not is_probe:
            await asyncio.sleep(DYING_S)
            await self.ask("/api/version")
        hint = " Nothing was cut: shorten it, or raise `context`." * (
            fault is Fault.PROMPT_TOO_LONG
        )
        raise HotseatError(fault, f"Ollama: {str(reply['error']).rstrip('.')}.{hint}")


def _well_formed(reply: Json) -> Json:
    try:
        REPLY.validate_python(reply, strict=True)
    except ValidationError as error:
        field = error.errors()[0]["loc"][0]
        message = f"Ollama sent a `{field}` that hotseat cannot read. Check `ollama.url`."
        raise HotseatError(Fault.WORKER_DIED, message) from None
    return reply


def _fault(status: int, message: str) -> Fault:
    if "exceeds" in message and "context" in message:
        return Fault.PROMPT_TOO_LONG
    if "requires more system memory" in message:
        return Fault.NO_ROOM
    if status == 404:
        return Fault.UNKNOWN_MODEL
    return Fault.INVALID_REQUEST if 400 <= status < 500 else Fault.WORKER_DIED
