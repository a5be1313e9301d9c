"""Generation and embedding, in Ollama's format, whichever engine is behind."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.faults import ollama_error
from scheduler.api.http import desk_of, dump, read_json, reply, streamed, while_connected
from scheduler.api.ollama.request import (
    EmbedRequest,
    GenerateRequest,
    OllamaChatRequest,
    OllamaRequest,
    TextRequest,
)
from scheduler.api.replies import generation_account, token_odds
from scheduler.core import events
from scheduler.core.routing import AUTO_NAMES
from scheduler.core.tasks import Priority, Usage
from scheduler.daemon.generations import Generation
from scheduler.daemon.intake import Desk
from scheduler.engines.work import Embed, Generate, Step, Vectors, Warm
from scheduler.errors import HotseatError

REQUESTS: Mapping[str, type[OllamaRequest]] = {
    "/api/generate": GenerateRequest,
    "/api/chat": OllamaChatRequest,
    "/api/embed": EmbedRequest,
}
# After `keep_alive: 0` a model is the first to go, but stays this long in case it is wanted.
DISMISSED_WITHIN_S = 60
NANOSECONDS = 1_000_000_000
NO_TEXT = Step(Usage())


async def post(request: Request) -> Response:
    body, size_bytes = await read_json(request)
    exchange = Exchange(desk_of(request), request.url.path, body, size_bytes)
    if not exchange.streams:
        return reply(await while_connected(request, exchange.whole()))
    return await streamed(request, exchange.lines(), "application/x-ndjson")


class Exchange:
    def __init__(self, desk: Desk, path: str, body: Any, size_bytes: int) -> None:
        self._desk, self._size_bytes = desk, size_bytes
        self._request = request = REQUESTS[path].model_validate(body)
        self._work = request.to_work(path, body)
        self._name = request.model  # as the caller spells it
        self._is_chat = isinstance(request, OllamaChatRequest)
        has_text = isinstance(self._work, Generate)
        self.streams = isinstance(request, TextRequest) and request.stream and has_text

    async def whole(self) -> Json:
        if isinstance(self._work, Warm) and self._request.keep_alive == 0:
            self._dismiss(await self._desk.find(self._request.model))
            return self._chunk(NO_TEXT) | {"done": True, "done_reason": "unload"}
        with self._generation() as generation:
            steps = await generation.whole()
        if isinstance(generation.outcome, Vectors):
            named = {"model": self._name, "embeddings": generation.outcome.embeddings}
            return named | self._figures(generation)
        if isinstance(self._work, Warm):
            return self._last(generation, None) | {"done_reason": "load"}
        last = steps.pop() if steps and _is_last(steps[-1]) else None
        return _joined([*map(self._chunk, steps), self._last(generation, last)])

    async def lines(self) -> AsyncGenerator[bytes]:
        begun, last = False, None
        try:
            with self._generation() as generation:
                async for step in generation.steps():
                    if _is_last(step):
                        last = step
                    else:
                        begun = True
                        yield dump(self._chunk(step)) + b"\n"
        except HotseatError as error:
            if not begun:
                raise
            yield dump(ollama_error(error)) + b"\n"
        else:
            yield dump(self._last(generation, last)) + b"\n"

    @contextmanager
    def _generation(self) -> Iterator[Generation]:
        desk, request, timing = self._desk, self._request, self._request.hotseat
        if timing.priority is None and self._is_brief():
            timing = timing.model_copy(update={"priority": Priority.INTERACTIVE})
        if request.model in AUTO_NAMES:
            self._name = desk.settings.generator or desk.settings.judge or request.model
        with desk.job(timing, questions=1, size_bytes=self._size_bytes) as job:
            generation = Generation(desk, job, request.model, self._work, request.options.num_ctx)
            yield generation
        if request.keep_alive == 0:
            self._dismiss(generation.model)

    def _is_brief(self) -> bool:
        work, name, desk = self._work, self._request.model, self._desk
        is_read = isinstance(work, Generate) and work.max_tokens == 1
        of_generator = name in AUTO_NAMES or desk.fleet.find(name) == desk.settings.generator
        return isinstance(work, Embed) or (
            is_read and of_generator and bool(desk.settings.generator)
        )

    def _dismiss(self, model: str) -> None:
        if model in self._desk.dispatcher.seat.models:
            self._desk.dispatcher.tell(events.Dismissed(model, DISMISSED_WITHIN_S))

    def _chunk(self, step: Step) -> Json:
        if step.chunk:
            return {**step.chunk, "model": self._name}
        thinking = {"thinking": step.thinking} if step.thinking else {}
        chunk: Json = {"model": self._name, "created_at": datetime.now(UTC)}
        if self._is_chat:
            chunk["message"] = {"role": "assistant", "content": step.text} | thinking
        else:
            chunk |= {"response": step.text} | thinking
        odds = {"logprobs": list(map(token_odds, step.odds))} if step.odds else {}
        return chunk | odds | {"done": False}

    def _last(self, generation: Generation, ollamas_own: Step | None) -> Json:
        figures = self._figures(generation)
        if ollamas_own:
            return self._chunk(ollamas_own) | {"hotseat": figures["hotseat"]}
        usage = generation.job.usage
        return (self._chunk(NO_TEXT) | figures) | {
            "done": True,
            "done_reason": generation.outcome,
            "prompt_eval_duration": int(usage.prefill_s * NANOSECONDS),
            "eval_count": usage.output_tokens,
            "eval_duration": int(usage.decode_s * NANOSECONDS),
        }

    def _figures(self, generation: Generation) -> Json:
        job = generation.job
        return {
            "total_duration": int((job.queued_s + job.load_s + job.run_s) * NANOSECONDS),
            "load_duration": int(job.load_s * NANOSECONDS),
            "prompt_eval_count": job.usage.prompt_tokens,
            "hotseat": generation_account(generation, self._desk.settings),
        }


def _is_last(step: Step) -> bool:
    return bool(step.chunk and step.chunk.get("done"))


def _joined(chunks: Sequence[Mapping[str, Any]]) -> Json:
    """A stream's chunks as one reply: texts and lists add up, and of the rest the last stands."""
    whole: Json = {}
    for name in dict.fromkeys(name for chunk in chunks for name in chunk):
        parts = [chunk[name] for chunk in chunks if chunk.get(name) is not None]
        if name == "message":
            whole[name] = _joined(parts)
        elif name in ("response", "content", "thinking"):
            whole[name] = "".join(parts)
        elif name in ("logprobs", "tool_calls", "images"):
            whole[name] = [item for part in parts for item in part]
        elif parts:
            whole[name] = parts[-1]
    return whole


ROUTES = [Route(path, post, methods=["POST"]) for path in REQUESTS]
