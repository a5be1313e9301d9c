"""Generation, in OpenAI's chat format."""

import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.faults import OPENAI_PATH, openai_error
from scheduler.api.http import desk_of, dump, read_json, reply, streamed, while_connected
from scheduler.api.openai.request import OpenAIChatRequest
from scheduler.api.replies import generation_account, token_odds
from scheduler.daemon.generations import Generation
from scheduler.daemon.intake import Desk
from scheduler.daemon.jobs import Job
from scheduler.engines.work import TokenOdds
from scheduler.errors import HotseatError


async def post_chat(request: Request) -> Response:
    body, size_bytes = await read_json(request)
    completion = Completion(desk_of(request), OpenAIChatRequest.model_validate(body), size_bytes)
    if not completion.request.stream:
        return reply(await while_connected(request, completion.whole()))
    return await streamed(request, completion.events(), "text/event-stream")


class Completion:
    def __init__(self, desk: Desk, request: OpenAIChatRequest, size_bytes: int) -> None:
        self.request = request
        self._desk, self._size_bytes = desk, size_bytes
        self._created = int(time.time())

    async def whole(self) -> Json:
        with self._generation() as generation:
            steps = await generation.whole()
        choice = {
            "message": {"role": "assistant", "content": "".join(step.text for step in steps)},
            "logprobs": self._logprobs(odds for step in steps for odds in step.odds),
            "finish_reason": generation.outcome,
        }
        return self._body(generation, "chat.completion", choice) | {
            "usage": _usage(generation.job),
            "hotseat": generation_account(generation, self._desk.settings),
        }

    async def events(self) -> AsyncGenerator[bytes]:
        kind, opening = "chat.completion.chunk", {"role": "assistant", "content": ""}
        try:
            with self._generation() as generation:
                async for step in generation.steps():
                    delta, opening = opening | {"content": step.text}, {}
                    odds = self._logprobs(step.odds)
                    choice = {"delta": delta, "logprobs": odds, "finish_reason": None}
                    yield _event(self._body(generation, kind, choice))
        except HotseatError as error:
            if opening:
                raise
            yield _event(openai_error(error))
            return
        last = self._body(generation, kind, {"delta": opening, "finish_reason": generation.outcome})
        last["hotseat"] = generation_account(generation, self._desk.settings)
        yield _event(last)
        if self.request.stream_options.include_usage:
            yield _event(last | {"choices": [], "usage": _usage(generation.job)})
        yield b"data: [DONE]\n\n"

    @contextmanager
    def _generation(self) -> Iterator[Generation]:
        request = self.request
        with self._desk.job(request.hotseat, questions=1, size_bytes=self._size_bytes) as job:
            yield Generation(self._desk, job, request.model, request.to_work())

    def _body(self, generation: Generation, kind: str, choice: Json) -> Json:
        return {
            "id": f"chatcmpl-{generation.job.id}",
            "object": kind,
            "created": self._created,
            "model": generation.model,
            "choices": [{"index": 0, **choice}],
        }

    def _logprobs(self, odds: Iterable[TokenOdds]) -> Json | None:
        if not self.request.logprobs:
            return None
        return {"content": list(map(token_odds, odds)), "refusal": None}


def _usage(job: Job) -> Json:
    usage = job.usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.prompt_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.reused_tokens},
    }


def _event(body: Json) -> bytes:
    return b"data: " + dump(body) + b"\n\n"


ROUTES = [Route(OPENAI_PATH, post_chat, methods=["POST"])]
