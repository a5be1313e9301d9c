"""The fields of Ollama's replies that hotseat reads. Other fields pass through unchecked."""

from typing import Annotated, Required

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from scheduler.aliases import Json

Count = Annotated[int, Field(ge=0, lt=1 << 63)]


class Odds(TypedDict, total=False):
    token: Required[str]
    logprob: Required[Annotated[float, Field(le=1)]]  # rounding can take it a little over 0
    top_logprobs: list["Odds"] | None


class ReplyMessage(TypedDict, total=False):
    content: str


class Listing(TypedDict, total=False):
    name: Required[str]
    digest: Required[str]
    size: Required[Count]
    size_vram: Count
    context_length: Count


class Tensor(TypedDict):
    name: str
    type: str
    shape: Annotated[list[Count], Field(max_length=8)] | None


class Rendering(TypedDict, total=False):
    rendered_template: str


class Reply(TypedDict, total=False):
    response: str
    message: ReplyMessage
    logprobs: list[Odds] | None
    embeddings: list[list[float]]
    prompt_eval_count: Count
    prompt_eval_cached_count: Count
    prompt_eval_duration: Count
    eval_count: Count
    eval_duration: Count
    load_duration: Count
    total_duration: Count
    models: list[Listing] | None
    capabilities: list[str] | None
    modelfile: str
    parameters: str
    model_info: Json | None
    details: Json | None
    tensors: list[Tensor] | None
    _debug_info: Rendering


REPLY = TypeAdapter(Reply)
