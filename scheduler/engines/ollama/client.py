"""Requests to Ollama, and its failures as typed errors."""

import asyncio
import re
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import httpx
from pydantic_core import ValidationError, from_json, to_json

from scheduler.aliases import Json
from scheduler.engines.ollama.shapes import REPLY
from scheduler.engines.protocol import UPSTREAM_MARK
from scheduler.engines.work import CutOff, RequestHead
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


class OllamaClient:
    """Sends requests to Ollama, and checks the shape of its replies."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._base = httpx.URL(url)
        # A bare transport: a relay must keep no cookies, follow no redirect and use no proxy.
        self._transport: httpx.AsyncBaseTransport = httpx.AsyncHTTPTransport(
            verify=False,  # plain HTTP on loopback, so no certificates need loading
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=8),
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
            data, status = await response.aread(), response.status_code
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
    ) -> AsyncIterator[httpx.Response]:
        """Leaving before the reply's end hangs up, which is how Ollama is told to stop."""
        target = quote(head.path, safe="/:").encode() + (b"?" + head.query if head.query else b"")
        request = httpx.Request(
            head.method,
            self._base.copy_with(raw_path=target),
            headers=[*head.headers, (UPSTREAM_MARK.encode(), b"1")],
            content=body,
            extensions={"timeout": dict.fromkeys(("connect", "read", "write"), timeout_s)},
        )
        try:
            response = await self._transport.handle_async_request(request)
            try:
                if response.status_code == LOOP_DETECTED:
                    message = f"{self.url} is hotseat itself. Set `ollama.url` to Ollama's address."
                    raise HotseatError(Fault.OWN_UPSTREAM, message)
                yield response
            finally:
                await response.aclose()
        except httpx.HTTPError as error:
            away = self.away(str(error) or type(error).__name__)
            has_begun = not isinstance(error, httpx.ConnectError | httpx.TimeoutException)
            raise (CutOff(away.fault, away.message) if has_begun else away) from error

    async def check_still_there(self) -> None:
        await asyncio.sleep(DYING_S)
        await self.ask("/api/version")

    def away(self, cause: object) -> HotseatError:
        message = f"Ollama does not answer at {self.url} ({cause}). Start it, or set `ollama.url`."
        return HotseatError(Fault.ENGINE_AWAY, message)

    async def close(self) -> None:
        await self._transport.aclose()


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
