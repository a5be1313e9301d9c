"""Generation, in OpenAI's chat format."""

import time
from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.faults import OPENAI_PATH, openai_error
from scheduler.api.http import dump, read_json
from scheduler.api.openai.request import OpenAIChatRequest
from scheduler.api.replies import GenerationReply, token_odds
from scheduler.daemon.generations import Generation
from scheduler.daemon.jobs import Job
from scheduler.engines.work import Step, TokenOdds
from scheduler.errors import HotseatError

CHUNK = "chat.completion.chunk"


async def post_chat(request: Request) -> Response:
    body, size_bytes = await read_json(request)
    asked = OpenAIChatRequest.model_validate(body)
    generation = Generation(asked.model, asked.to_work(), asked.hotseat, size_bytes)
    return await ChatCompletion(generation, asked).respond(request, stream=asked.stream)


class ChatCompletion(GenerationReply):
    """A generation as a chat completion, or as its server-sent events."""

    stream_type = "text/event-stream"

    def __init__(self, generation: Generation, asked: OpenAIChatRequest) -> None:
        super().__init__(generation)
        self._asked, self._created = asked, int(time.time())
        self._opening = {"role": "assistant", "content": ""}  # for the first chunk alone

    def whole(self, steps: list[Step]) -> Json:
        choice = {
            "message": {"role": "assistant", "content": "".join(step.text for step in steps)},
            "logprobs": self._logprobs(odds for step in steps for odds in step.odds),
            "finish_reason": self.generation.outcome,
        }
        figures = {"usage": _usage(self.generation.job), "hotseat": self.account()}
        return self._body("chat.completion", choice) | figures

    def part(self, step: Step) -> bytes:
        delta, self._opening = self._opening | {"content": step.text}, {}
        choice = {"delta": delta, "logprobs": self._logprobs(step.odds), "finish_reason": None}
        return _event(self._body(CHUNK, choice))

    def ending(self) -> bytes:
        choice = {"delta": self._opening, "finish_reason": self.generation.outcome}
        chunks = [last := self._body(CHUNK, choice) | {"hotseat": self.account()}]
        if self._asked.stream_options.include_usage:
            chunks.append(last | {"choices": [], "usage": _usage(self.generation.job)})
        return b"".join(map(_event, chunks)) + b"data: [DONE]\n\n"

    def failure(self, error: HotseatError) -> bytes:
        return _event(openai_error(error))

    def _body(self, kind: str, choice: Json) -> Json:
        return {
            "id": f"chatcmpl-{self.generation.job.id}",
            "object": kind,
            "created": self._created,
            "model": self.generation.model,
            "choices": [{"index": 0, **choice}],
        }

    def _logprobs(self, odds: Iterable[TokenOdds]) -> Json | None:
        if not self._asked.logprobs:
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
