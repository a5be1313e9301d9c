"""Requests to Ollama, and its failures as typed errors."""

import asyncio
import re
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

import aiohttp
import yarl
from pydantic_core import ValidationError, from_json, to_json

from scheduler.aliases import Json
from scheduler.engines.ollama.shapes import REPLY
from scheduler.engines.protocol import UPSTREAM_MARK
from scheduler.engines.work import CutOff, Headers, RequestHead
from scheduler.errors import Fault, HotseatError

QUICK_S = 5
LOOP_DETECTED = 508
# An Ollama that is being stopped ends its runners first, and reports that as their failure.
DYING_S = 0.3
TOO_LONG = re.compile(r"(exceeds|longer than).{0,40}context")
OUT_OF_MEMORY = re.compile(r"requires more (system|gpu) memory|out.of.memory|requires .* but only")
# Ollama gives these the status 500, which clients retry.
BAD_INPUT = re.compile(
    r"^(invalid (format|JSON schema|input|option)|template( error)?:|option \".*\" must be)"
    r"|image: unknown format|illegal base64|failed to (parse grammar|load image|decode image)"
)
NOTHING_CUT = "Nothing was cut: shorten it, or raise `context`."


@dataclass(frozen=True, slots=True)
class OllamaResponse:
    """A reply whose body is still to come."""

    status: int
    headers: Headers
    media_type: str
    chunks: AsyncIterator[bytes]

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks])


class OllamaClient:
    """Sends requests to Ollama, and checks the shape of its replies."""

    def __init__(self, url: str) -> None:
        self.url = url

    @property
    def port(self) -> int | None:
        return yarl.URL(self.url).port

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """aiohttp takes under half of httpx's processor time, which the model would lose."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding",),
            auto_decompress=False,
        )

    async def ask(
        self,
        path: str,
        body: Mapping[str, Any] | None = None,
        timeout_s: float | None = QUICK_S,
        method: str = "POST",
    ) -> Json:
        head = RequestHead("GET" if body is None else method, path)
        async with self.open(head, b"" if body is None else to_json(body), timeout_s) as response:
            data, status = await response.read(), response.status
        try:
            reply = from_json(data or b"{}", allow_inf_nan=False)
        except ValueError:
            reply = None
        if not isinstance(reply, dict) or (status >= 300 and "error" not in reply):
            raise self.away(f"what is there sent status {status} and no JSON object")
        if "error" not in reply:
            return _well_formed(reply)
        fault = fault_of(status, message := str(reply["error"]).rstrip("."))
        if fault is Fault.WORKER_DIED and body is not None:
            await self.check_still_there()
        hint = f" {NOTHING_CUT}" * (fault is Fault.PROMPT_TOO_LONG)
        raise HotseatError(fault, f"Ollama: {message}.{hint}")

    @asynccontextmanager
    async def open(
        self, head: RequestHead, body: bytes | AsyncIterable[bytes], timeout_s: float | None = None
    ) -> AsyncIterator[OllamaResponse]:
        """Leaving before the reply's end hangs up, which is how Ollama is told to stop."""
        query = f"?{head.query.decode('latin-1')}" if head.query else ""
        url = yarl.URL(f"{self.url}{quote(head.path, safe='/:')}{query}", encoded=True)
        headers = [(name.decode(), value.decode("latin-1")) for name, value in head.headers]
        try:
            async with self._session.request(
                head.method,
                url,
                headers=[*headers, (UPSTREAM_MARK, "1")],
                data=body or None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(timeout_s),
            ) as reply:
                if reply.status == LOOP_DETECTED:
                    message = f"{self.url} is hotseat itself. Set `ollama.url` to Ollama's address."
                    raise HotseatError(Fault.OWN_UPSTREAM, message)
                media_type, chunks = reply.headers.get("content-type", ""), reply.content.iter_any()
                yield OllamaResponse(reply.status, reply.raw_headers, media_type, chunks)
        except (aiohttp.ClientConnectorError, TimeoutError) as error:
            raise self.away(getattr(error, "strerror", None) or "it timed out") from error
        except aiohttp.ClientError as error:
            raise CutOff(Fault.ENGINE_AWAY, self.away("its reply was cut off").message) from error

    async def check_still_there(self) -> None:
        await asyncio.sleep(DYING_S)
        await self.ask("/api/version")

    def away(self, cause: object) -> HotseatError:
        message = f"Ollama does not answer at {self.url} ({cause}). Start it, or set `ollama.url`."
        return HotseatError(Fault.ENGINE_AWAY, message)

    async def close(self) -> None:
        await self._session.close()


def _well_formed(reply: Json) -> Json:
    try:
        REPLY.validate_python(reply, strict=True)
    except ValidationError as error:
        field = error.errors()[0]["loc"][0]
        message = f"Ollama sent a `{field}` that hotseat cannot read. Check `ollama.url`."
        raise HotseatError(Fault.WORKER_DIED, message) from None
    return reply


def fault_of(status: int, message: str) -> Fault:
    if TOO_LONG.search(message):
        return Fault.PROMPT_TOO_LONG
    if status >= 500 and OUT_OF_MEMORY.search(message):
        return Fault.NO_ROOM
    if status == 404:
        return Fault.UNKNOWN_MODEL
    is_bad_input = 400 <= status < 500 or BAD_INPUT.search(message)
    return Fault.INVALID_REQUEST if is_bad_input else Fault.WORKER_DIED
