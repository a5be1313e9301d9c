"""Generation, in OpenAI's chat and completions formats."""

import time
from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.aliases import Json
from scheduler.api.http import holding_of, read_json, server_sent_event
from scheduler.api.openai.request import CompletionRequest, OpenAIChatRequest, OpenAIRequest
from scheduler.api.relay.sending import relayed_or
from scheduler.api.replies import GenerationReply, token_odds
from scheduler.api.requests import job_options
from scheduler.daemon.generations import Generation
from scheduler.daemon.jobs import Job
from scheduler.engines.work import Step, TokenOdds

CHAT_PATH, COMPLETIONS_PATH = "/v1/chat/completions", "/v1/completions"


async def post(request: Request) -> Response:
    is_chat = request.scope["path"] == CHAT_PATH
    kind = OpenAIChatRequest if is_chat else CompletionRequest
    asked = kind.model_validate((await read_json(request))[0])
    work = asked.to_work()
    options = job_options(request, asked.hotseat, work, asked.model)
    generation = Generation(asked.model, work, options, holding_of(request))
    replying = (ChatCompletion if is_chat else TextCompletion)(generation, asked)
    stream = asked.stream
    del asked  # it takes several times the work's memory
    return await replying.respond(request, stream=stream)


class TextCompletion(GenerationReply):
    """A generation as a completion, or as its server-sent events."""

    stream_type = "text/event-stream"
    id_prefix, whole_kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(self, generation: Generation, asked: OpenAIRequest) -> None:
        super().__init__(generation, CHAT_PATH)
        self._created, self._includes_usage = int(time.time()), asked.stream_options.include_usage
        self._has_logprobs = asked.wanted_logprobs is not None

    def whole(self, steps: list[Step]) -> Json:
        choice = self._content(steps, "message") | {"finish_reason": self.generation.outcome}
        figures = {"usage": _usage(self.generation.job), "hotseat": self.account()}
        return self._body(self.whole_kind, choice) | figures

    def part(self, step: Step) -> bytes:
        choice = self._content([step], "delta") | {"finish_reason": None}
        return server_sent_event(self._body(self.chunk_kind, choice))

    def ending(self) -> bytes:
        choice = self._content([], "delta") | {"finish_reason": self.generation.outcome}
        chunks = [last := self._body(self.chunk_kind, choice) | {"hotseat": self.account()}]
        if self._includes_usage:
            chunks.append(last | {"choices": [], "usage": _usage(self.generation.job)})
        return b"".join(map(server_sent_event, chunks)) + b"data: [DONE]\n\n"

    def _content(self, steps: list[Step], key: str) -> Json:
        return {"text": "".join(step.text for step in steps), "logprobs": self._logprobs(steps)}

    def _body(self, kind: str, choice: Json) -> Json:
        return {
            "id": f"{self.id_prefix}-{self.generation.job.id}",
            "object": kind,
            "created": self._created,
            "model": self.generation.shown_name,
            "choices": [{"index": 0, **choice}],
        }

    def _logprobs(self, steps: list[Step]) -> Json | None:
        if not self._has_logprobs:
            return None
        return self._in_its_format(map(token_odds, _odds(steps)))

    def _in_its_format(self, odds: Iterable[Json]) -> Json:
        tokens = list(odds)
        return {
            "tokens": [one["token"] for one in tokens],
            "token_logprobs": [one["logprob"] for one in tokens],
            "top_logprobs": [
                {other["token"]: other["logprob"] for other in one["top_logprobs"]}
                for one in tokens
            ],
        }


class ChatCompletion(TextCompletion):
    """A generation as a chat completion, or as its server-sent events."""

    id_prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"
    _has_begun = False

    def _content(self, steps: list[Step], key: str) -> Json:
        message = {} if self._has_begun else {"role": "assistant"}
        message["content"], self._has_begun = "".join(step.text for step in steps), True
        if thinking := "".join(step.thinking for step in steps):
            message["reasoning"] = thinking
        return {key: message, "logprobs": self._logprobs(steps)}

    def _in_its_format(self, odds: Iterable[Json]) -> Json:
        return {"content": list(odds), "refusal": None}


def _odds(steps: list[Step]) -> Iterable[TokenOdds]:
    return (odds for step in steps for odds in step.odds)


def _usage(job: Job) -> Json:
    usage = job.usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.prompt_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.reused_tokens},
    }


ROUTES = [
    Route(path, relayed_or(post, default_model), methods=["POST"])
    for path, default_model in ((CHAT_PATH, "auto"), (COMPLETIONS_PATH, None))
]
