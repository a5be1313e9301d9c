"""What every route shares: reading a body within limits, replying, and noticing a hang-up."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Awaitable, Mapping
from contextlib import aclosing
from typing import Any

from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from scheduler.aliases import T
from scheduler.daemon.daemon import Daemon
from scheduler.daemon.holdings import Holding, Part, size_of
from scheduler.errors import Fault, HotseatError, invalid
from scheduler.units import MIB, size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MOST_BODY_BYTES = 8 * MIB
MOST_RELAYED_BYTES = 128 * MIB  # for images and sound
MOST_VALUES = 2_000_000
MOST_NESTING = 200  # the JSON parser's own limit


def daemon_of(request: Request) -> Daemon:
    daemon: Daemon = request.app.state.daemon
    return daemon


def holding_of(request: Request) -> Holding:
    holding: Holding = request.state.holding
    return holding


def reply(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dump(body), status, headers, media_type="application/json")


def dump(body: Any) -> bytes:
    return to_json(body, inf_nan_mode="null")


def server_sent_event(body: Any, name: str | None = None) -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + dump(body) + b"\n\n"


async def read_body(request: Request, most_bytes: int = MOST_BODY_BYTES) -> bytes:
    """It may be asked for again, with a smaller limit."""
    if not hasattr(request.state, "body"):
        chunks, length, holding = [], 0, holding_of(request)
        with holding.waiting_for_client():
            async for chunk in request.stream():
                chunks.append(chunk)
                _check_size(length := length + len(chunk), most_bytes)
                holding.reserve(Part.BODY, length)
        encoding = request.headers.get("content-encoding", "identity").lower()
        request.state.body = _decompress(b"".join(chunks), encoding, most_bytes)
        holding.reserve(Part.BODY, len(request.state.body))
    data: bytes = request.state.body
    _check_size(len(data), most_bytes)
    # Images are long strings. As many small values would take gigabytes, and stop the daemon.
    if len(data) > MOST_BODY_BYTES and sum(map(data.count, b",[{")) > MOST_VALUES:
        message = f"The body is over {size(MOST_BODY_BYTES)}, and has over {MOST_VALUES:,} values."
        raise HotseatError(Fault.TOO_LARGE, message)
    return data


async def read_json(request: Request) -> tuple[Any, int]:
    """The body, and its size in bytes. It cannot be read again."""
    body = parse_json(data := await read_body(request))
    hold_parsed(request, body)
    return body, len(data)


def hold_parsed(request: Request, parsed: object) -> None:
    """Lets the body's bytes go, and counts what was made of them. A request may wait for long."""
    forget_body(request)
    holding_of(request).reserve(Part.PARSED, size_of(parsed))


def forget_body(request: Request) -> None:
    del request.state.body
    holding_of(request).reserve(Part.BODY, 0)


def parse_json(data: bytes) -> Any:
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="none")
    except ValueError as error:
        if "recursion limit" in str(error):
            message = f"The body is nested more than {MOST_NESTING} levels deep."
            raise HotseatError(Fault.TOO_LARGE, message) from None
        raise HotseatError(Fault.MALFORMED_JSON, f"The body is not JSON: {error}.") from None


async def discard_body(request: Request) -> None:
    async for _ in request.stream():
        pass


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Cancels the work if the client hangs up. The body must have been read."""
    working = asyncio.ensure_future(work)
    hang_up = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        hang_up.cancel()


class ClosingStream(StreamingResponse):
    """Closes its source however it ends, which is what drops a departed client's job."""

    def __init__(
        self, first: bytes, rest: AsyncGenerator[bytes], media_type: str | None = None
    ) -> None:
        async def parts() -> AsyncGenerator[bytes]:
            yield first
            async for part in rest:
                yield part

        super().__init__(parts(), media_type=media_type)
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._rest):
            await super().__call__(scope, receive, send)


def _decompress(body: bytes, encoding: str, most_bytes: int) -> bytes:
    if encoding == "identity":
        return body
    if encoding != "zstd":
        message = f"Content-Encoding {encoding!r} is not supported; zstd is."
        raise HotseatError(Fault.UNSUPPORTED, message)
    try:
        return zstd.ZstdDecompressor().decompress(body, max_length=most_bytes + 1)
    except zstd.ZstdError as error:
        raise invalid(f"The body is not zstd: {error}.") from None


def _check_size(size_bytes: int, most_bytes: int) -> None:
    if size_bytes > most_bytes:
        raise HotseatError(Fault.TOO_LARGE, f"The body is over {size(most_bytes)}.")
