"""Embeddings, in OpenAI's format."""

from array import array
from base64 import b64encode
from typing import Annotated, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.api.http import holding_of, read_json, reply
from scheduler.api.relay.sending import relayed_or
from scheduler.api.replies import account_of, run_whole
from scheduler.api.requests import MOST_TEXTS, Texts, WithOptions, job_options
from scheduler.daemon.generations import Generation
from scheduler.engines.work import Embed, Prompt, Vectors
from scheduler.validation import AnyCase


class EmbeddingsRequest(WithOptions):
    """The body of `/v1/embeddings`."""

    harmless = ("user",)

    model: str = Field(min_length=1)
    input: Texts = Field(min_length=1, max_length=MOST_TEXTS, fail_fast=True)
    dimensions: int = Field(0, ge=0, lt=1 << 31)
    encoding_format: Annotated[Literal["", "float", "base64"], AnyCase] = "float"
    truncate: bool = True


async def post_embeddings(request: Request) -> Response:
    asked = EmbeddingsRequest.model_validate((await read_json(request))[0])
    work = Embed(Prompt.of(*asked.input), asked.truncate, asked.dimensions or None)
    options = job_options(request, asked.hotseat, work, asked.model)
    generation = Generation(asked.model, work, options, holding_of(request))
    await run_whole(request, generation)
    assert isinstance(generation.outcome, Vectors)
    is_packed, tokens = asked.encoding_format == "base64", generation.job.usage.prompt_tokens
    data = [
        {
            "object": "embedding",
            "embedding": b64encode(array("f", vector)).decode() if is_packed else vector,
            "index": index,
        }
        for index, vector in enumerate(generation.outcome.embeddings)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    figures = {"usage": usage, "hotseat": account_of(generation)}
    return reply({"object": "list", "data": data, "model": generation.shown_name} | figures)


ROUTES = [Route("/v1/embeddings", relayed_or(post_embeddings), methods=["POST"])]
