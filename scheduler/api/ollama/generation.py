"""Generation and embedding in Ollama's format, for a model in one of our own engines."""

from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.faults import MOST_LISTED_PROBLEMS
from scheduler.api.http import daemon_of, dump, holding_of, read_json
from scheduler.api.ollama.request import (
    EmbedRequest,
    GenerateRequest,
    OllamaChatRequest,
    OllamaRequest,
    OneEmbeddingRequest,
    TextRequest,
)
from scheduler.api.relay.sending import relayed_or, unloaded
from scheduler.api.replies import GenerationReply, token_odds
from scheduler.api.requests import job_options
from scheduler.daemon.generations import Generation
from scheduler.engines.work import Generate, LoadOnly, Step, Vectors
from scheduler.errors import Fault, HotseatError

REQUESTS: Mapping[str, type[OllamaRequest]] = {
    "/api/generate": GenerateRequest,
    "/api/chat": OllamaChatRequest,
    "/api/embed": EmbedRequest,
    "/api/embeddings": OneEmbeddingRequest,
}
NANOSECONDS = 1_000_000_000


async def post(request: Request) -> Response:
    daemon, path = daemon_of(request), request.scope["path"]
    asked = REQUESTS[path].model_validate((await read_json(request))[0])
    work, record = asked.to_work(), await daemon.catalog.find(asked.model)
    if unsupported := ", ".join(islice(asked.unsupported(), MOST_LISTED_PROBLEMS)):
        where = f"{record.name}, which runs in {record.driver.settings.engine}"
        raise HotseatError(Fault.UNSUPPORTED, f"{unsupported}: not supported for {where}.")
    options = job_options(request, asked.hotseat, work, asked.model)
    generation = Generation(
        asked.model, work, options, holding_of(request), keep_alive_s=asked.keep_alive
    )
    if isinstance(work, LoadOnly) and asked.keep_alive == 0:
        await daemon.generations.dismiss(asked.model)
        return unloaded(request, generation.shown_name)
    stream = isinstance(asked, TextRequest) and asked.stream and isinstance(work, Generate)
    del asked  # it takes several times the work's memory
    return await OllamaReply(generation, path).respond(request, stream=stream)


class OllamaReply(GenerationReply):
    """A generation as Ollama's reply, or as its lines."""

    stream_type = "application/x-ndjson"

    def whole(self, steps: list[Step]) -> Json:
        if isinstance(outcome := self.generation.outcome, Vectors):
            if self.path == "/api/embeddings":
                return {"embedding": next(iter(outcome.embeddings), []), "hotseat": self.account()}
            vectors = {"model": self.generation.shown_name, "embeddings": outcome.embeddings}
            return vectors | self._figures()
        if isinstance(self.generation.work, LoadOnly):
            return self._last([]) | {"done_reason": "load"}
        return self._last(steps)

    def part(self, step: Step) -> bytes:
        return dump(self._chunk([step])) + b"\n"

    def ending(self) -> bytes:
        return dump(self._last([])) + b"\n"

    def _chunk(self, steps: list[Step]) -> Json:
        text, thoughts = "".join(one.text for one in steps), "".join(one.thinking for one in steps)
        thinking = {"thinking": thoughts} if thoughts else {}
        chunk: Json = {"model": self.generation.shown_name, "created_at": datetime.now(UTC)}
        if self.path == "/api/chat":
            chunk["message"] = {"role": "assistant", "content": text} | thinking
        else:
            chunk |= {"response": text} | thinking
        odds = [token_odds(odds) for step in steps for odds in step.odds]
        return chunk | ({"logprobs": odds} if odds else {}) | {"done": False}

    def _last(self, steps: list[Step]) -> Json:
        usage = self.generation.job.usage
        return (self._chunk(steps) | self._figures()) | {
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


ROUTES = [Route(path, relayed_or(post), methods=["POST"]) for path in REQUESTS]
