"""Sends a request to Ollama: in its model's turn, or at once if it loads no model."""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import aclosing
from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response

from scheduler.api import faults
from scheduler.api.http import (
    MOST_BODY_BYTES,
    MOST_RELAYED_BYTES,
    ClosingStream,
    daemon_of,
    dump,
    hold_parsed,
    holding_of,
    read_body,
    reply,
    while_connected,
)
from scheduler.api.relay.request import CallerRequest
from scheduler.api.replies import StreamedReply
from scheduler.api.requests import WithOptions, job_options
from scheduler.core.policy import AUTO_NAMES
from scheduler.daemon.catalog import ModelRecord
from scheduler.daemon.generations import Generation
from scheduler.engines.work import ReplyHead, ReplyPiece, RequestHead, Step
from scheduler.errors import HotseatError

Handler = Callable[[Request], Awaitable[Response]]


def most_bytes(request: Request) -> int:
    return MOST_RELAYED_BYTES if daemon_of(request).engines.ollama else MOST_BODY_BYTES


async def read_request(request: Request) -> CallerRequest:
    return CallerRequest.of(request, await read_body(request, most_bytes(request)))


def own_model(request: Request, name: str) -> ModelRecord | None:
    """The model of that name, if it is one that hotseat has to translate for."""
    record = daemon_of(request).catalog.known(name)
    return record if record and not record.driver.traits.is_shared else None


def relayed_or(translate: Handler, default_model: str | None = None) -> Handler:
    """A route's handler, from one that serves only the models in our own engines."""

    async def handle(request: Request) -> Response:
        if (ollama := daemon_of(request).engines.ollama) is None:
            return await translate(request)
        asked = await read_request(request)
        is_left_out = asked.fields and asked.fields.get("model") is None
        name = asked.text("model") or (default_model if is_left_out else None)
        if name is None and not ollama.status()["error"]:  # for Ollama to refuse
            return await pass_whole(request, asked)
        if name is None or own_model(request, name):
            del asked
            return await translate(request)
        return await relay(request, asked, name)

    return handle


async def relay(request: Request, asked: CallerRequest, name: str) -> Response:
    daemon = daemon_of(request)
    hold_parsed(request, [asked.fields, asked.data])
    given = WithOptions.model_validate({"hotseat": asked.fields.get("hotseat")}).hotseat
    shown = (await daemon.catalog.find(name)).name if name in AUTO_NAMES else name
    if asked.only_loads and asked.keep_alive_s == 0:
        await daemon.generations.dismiss(name)
        return unloaded(request, shown)
    work = asked.to_work(shown, given.plain_text)
    options = job_options(request, given, work, name)
    generation = Generation(name, work, options, holding_of(request), work.wish, work.keep_alive_s)
    return await RelayedReply(generation, asked.head.path).respond(request)


def unloaded(request: Request, name: str) -> Response:
    is_chat = request.scope["path"] == "/api/chat"
    text = {"message": {"role": "assistant", "content": ""}} if is_chat else {"response": ""}
    ending = {"done": True, "done_reason": "unload"}
    return reply({"model": name, "created_at": datetime.now(UTC), **text, **ending})


async def pass_whole(
    request: Request, asked: CallerRequest, changes: str | None = None
) -> Response:
    hold_parsed(request, [asked.fields, body := asked.body()])
    return await pass_on(request, asked.head, body, changes)


async def pass_on(
    request: Request,
    head: RequestHead,
    body: bytes | AsyncIterable[bytes],
    changes: str | None = None,
) -> Response:
    ollama = daemon_of(request).engines.ollama
    assert ollama
    pieces = ollama.pass_on(head, body, changes)
    is_read = isinstance(body, bytes)  # an upload notices a hang-up by itself
    first = await (while_connected(request, anext(pieces)) if is_read else anext(pieces))

    async def rest() -> AsyncGenerator[bytes]:
        try:
            async with aclosing(pieces):
                async for piece in pieces:
                    yield piece.data
        except HotseatError as error:
            yield faults.stream_error(head.path, error)

    return _response(first.head, first.data, rest())


class RelayedReply(StreamedReply):
    """Ollama's own reply, with the `hotseat` object added."""

    def __init__(self, generation: Generation, path: str) -> None:
        super().__init__(generation, path)
        self._head: ReplyHead | None = None

    async def respond(self, request: Request) -> Response:
        first, rest = await self.begin(request)
        assert self._head
        return _response(self._head, first, rest)

    def part(self, step: Step) -> bytes:
        assert step.piece
        self._head = step.piece.head
        return step.piece.data

    def ending(self) -> bytes:
        last = self.generation.outcome
        assert isinstance(last, ReplyPiece)
        self._head, data, end = last.head, last.data, last.object_end
        if end is None:
            return data
        return b"".join((data[:end], b',"hotseat":', dump(self.account()), data[end:]))


def _response(head: ReplyHead, first: bytes, rest: AsyncGenerator[bytes]) -> Response:
    response = ClosingStream(first, rest) if head.is_stream else Response(first, head.status)
    response.status_code = head.status
    response.raw_headers += head.headers
    return response
