"""Generation, in OpenAI's chat format."""

import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from scheduler.api.chat_request import ChatRequest
from scheduler.api.faults import OPENAI_PATH, openai_error
from scheduler.api.http import account, desk_of, dump, read_json, reply, while_connected
from scheduler.core.actions import Reason
from scheduler.daemon.desk import Desk
from scheduler.daemon.generations import generate
from scheduler.daemon.jobs import Job
from scheduler.engines.protocol import Step, TokenOdds
from scheduler.errors import HotseatError

LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity


async def post_chat(request: Request) -> Response:
    body, size_bytes = await read_json(request)
    completion = Completion(desk_of(request), ChatRequest.model_validate(body), size_bytes)
    if not completion.request.stream:
        return reply(await while_connected(request, completion.whole()))
    events = completion.events()
    # The status line waits for the first text, so that an early failure gets a real status.
    return EventStream(await while_connected(request, anext(events)), events)


class EventStream(StreamingResponse):
    """Closes its source however it ends, which is what drops a departed client's job."""

    def __init__(self, first: bytes, rest: AsyncGenerator[bytes]) -> None:
        async def events() -> AsyncGenerator[bytes]:
            yield first
            async for event in rest:
                yield event

        super().__init__(events(), media_type="text/event-stream")
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._rest):
            await super().__call__(scope, receive, send)


class Completion:
    def __init__(self, desk: Desk, request: ChatRequest, size_bytes: int) -> None:
        self.request = request
        self._desk = desk
        self._model = desk.resolve(request.model)
        self._opening = desk.job(request.hotseat, questions=1, size_bytes=size_bytes)
        self._created = int(time.time())

    async def whole(self) -> dict[str, Any]:
        with self._opening as job:
            work = self.request.to_work()
            *parts, finish = [part async for part in generate(self._desk, job, self._model, work)]
        steps = [part for part in parts if isinstance(part, Step)]
        choice = {
            "message": {"role": "assistant", "content": "".join(step.text for step in steps)},
            "logprobs": self._logprobs(odds for step in steps for odds in step.odds),
            "finish_reason": finish,
        }
        body = self._body(job, "chat.completion", choice)
        return body | {"usage": _usage(job), "hotseat": self._hotseat(job)}

    async def events(self) -> AsyncGenerator[bytes]:
        kind, begun = "chat.completion.chunk", False
        try:
            with self._opening as job:
                async for part in generate(self._desk, job, self._model, self.request.to_work()):
                    delta = {} if begun else {"role": "assistant", "content": ""}
                    begun = True
                    if isinstance(part, Step):
                        choice = {
                            "delta": delta | {"content": part.text},
                            "logprobs": self._logprobs(part.odds),
                            "finish_reason": None,
                        }
                        yield _event(self._body(job, kind, choice))
                    else:
                        last = self._body(job, kind, {"delta": delta, "finish_reason": part})
        except HotseatError as error:
            if not begun:
                raise
            yield _event(openai_error(error))
            return
        last["hotseat"] = self._hotseat(job)
        yield _event(last)
        if self.request.stream_options.include_usage:
            yield _event(last | {"choices": [], "usage": _usage(job)})
        yield b"data: [DONE]\n\n"

    def _body(self, job: Job, kind: str, choice: dict[str, Any]) -> dict[str, Any]:
        return {
            "id": f"chatcmpl-{job.id}",
            "object": kind,
            "created": self._created,
            "model": self._model,
            "choices": [{"index": 0, **choice}],
        }

    def _hotseat(self, job: Job) -> dict[str, Any]:
        route, reason = "named", Reason.NAMED
        if self.request.model != self._model:
            is_generator = self._model == self._desk.settings.generator
            route, reason = "generator" if is_generator else "judge", Reason.ONLY_MODEL
        return account(job) | {"route": route, "reason": reason, "degraded": False}

    def _logprobs(self, odds: Iterable[TokenOdds]) -> dict[str, Any] | None:
        if not self.request.logprobs:
            return None
        content = [_token(one) | {"top_logprobs": list(map(_token, one.top))} for one in odds]
        return {"content": content, "refusal": None}


def _token(odds: TokenOdds) -> dict[str, Any]:
    return {
        "token": odds.piece.decode(errors="replace"),
        "logprob": max(odds.log_probability, LEAST_LOGPROB),
        "bytes": list(odds.piece),
    }


def _usage(job: Job) -> dict[str, Any]:
    usage = job.usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.prompt_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.reused_tokens},
    }


def _event(body: dict[str, Any]) -> bytes:
    return b"data: " + dump(body) + b"\n\n"


ROUTES = [Route(OPENAI_PATH, post_chat, methods=["POST"])]
