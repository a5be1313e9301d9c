"""Generation and embedding, in Ollama's format, whichever engine is behind."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.faults import ollama_error
from scheduler.api.http import daemon_of, dump, read_json, reply
from scheduler.api.ollama.request import (
    EmbedRequest,
    GenerateRequest,
    OllamaChatRequest,
    OllamaRequest,
    TextRequest,
)
from scheduler.api.replies import GenerationReply, token_odds
from scheduler.core.policy import AUTO_NAMES
from scheduler.core.tasks import Priority, Usage
from scheduler.daemon.catalog import ModelCatalog
from scheduler.daemon.generations import Generation
from scheduler.engines.work import Embed, Generate, LoadOnly, Step, Vectors, Work
from scheduler.errors import HotseatError

REQUESTS: Mapping[str, type[OllamaRequest]] = {
    "/api/generate": GenerateRequest,
    "/api/chat": OllamaChatRequest,
    "/api/embed": EmbedRequest,
}
NANOSECONDS = 1_000_000_000
NO_TEXT = Step(Usage())


async def post(request: Request) -> Response:
    body, size_bytes = await read_json(request)
    daemon, path = daemon_of(request), request.url.path
    asked = REQUESTS[path].model_validate(body)
    work, options, dismisses = asked.to_work(path, body), asked.hotseat, asked.keep_alive == 0
    if options.priority is None and _is_brief(
        work, asked.model, daemon.catalog, daemon.settings.generator
    ):
        options = options.model_copy(update={"priority": Priority.INTERACTIVE})
    generation = Generation(
        asked.model, work, options, size_bytes, asked.options.num_ctx, dismisses
    )
    replying = OllamaReply(generation, is_chat=isinstance(asked, OllamaChatRequest))
    if isinstance(work, LoadOnly) and dismisses:
        await daemon.generations.dismiss(asked.model)
        return reply(replying.unloaded())
    stream = isinstance(asked, TextRequest) and asked.stream and isinstance(work, Generate)
    return await replying.respond(request, stream=stream)


def _is_brief(work: Work, asked_for: str, catalog: ModelCatalog, generator: str | None) -> bool:
    """An embedding, or one token from the generator."""
    if generator and isinstance(work, Generate) and work.max_tokens == 1:
        return asked_for in AUTO_NAMES or catalog.named(asked_for) is catalog.records[generator]
    return isinstance(work, Embed)


class OllamaReply(GenerationReply):
    """A generation as Ollama's reply, or as its lines."""

    stream_type = "application/x-ndjson"

    def __init__(self, generation: Generation, is_chat: bool) -> None:
        super().__init__(generation)
        self._is_chat = is_chat
        self._ollamas_last: Step | None = None

    def whole(self, steps: list[Step]) -> Json:
        if isinstance(outcome := self.generation.outcome, Vectors):
            return {"model": self._name, "embeddings": outcome.embeddings} | self._figures()
        if isinstance(self.generation.work, LoadOnly):
            return self._last() | {"done_reason": "load"}
        self._ollamas_last = steps.pop() if steps and _is_last(steps[-1]) else None
        return _joined([*map(self._chunk, steps), self._last()])

    def unloaded(self) -> Json:
        return self._chunk(NO_TEXT) | {"done": True, "done_reason": "unload"}

    def part(self, step: Step) -> bytes:
        if _is_last(step):
            self._ollamas_last = step
            return b""
        return dump(self._chunk(step)) + b"\n"

    def ending(self) -> bytes:
        return dump(self._last()) + b"\n"

    def failure(self, error: HotseatError) -> bytes:
        return dump(ollama_error(error)) + b"\n"

    @property
    def _name(self) -> str:
        """As the caller spells it, unless that is `auto`."""
        asked_for = self.generation.asked_for
        return self.generation.model if asked_for in AUTO_NAMES else asked_for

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

    def _last(self) -> Json:
        if self._ollamas_last:
            return self._chunk(self._ollamas_last) | {"hotseat": self.account()}
        usage = self.generation.job.usage
        return (self._chunk(NO_TEXT) | self._figures()) | {
            "done": True,
            "done_reason": self.generation.outcome,
            "prompt_eval_duration": int(usage.prefill_s * NANOSECONDS),
            "eval_count": usage.output_tokens,
            "eval_duration": int(usage.decode_s * NANOSECONDS),
        }

    def _figures(self) -> Json:
        job = self.generation.job
        return {
            "total_duration": int(sum(job.times().values()) * NANOSECONDS),
            "load_duration": int(job.load_s * NANOSECONDS),
            "prompt_eval_count": job.usage.prompt_tokens,
            "hotseat": self.account(),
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
