"""OpenAI's chat request, as far as hotseat supports it. Any other field is refused by name."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from scheduler.aliases import Json
from scheduler.api.requests import MOST_MESSAGES, MOST_STOPS, Lenient, StopString, conversation
from scheduler.daemon.jobs import JobOptions
from scheduler.engines.work import Generate, Prompt, Sampling
from scheduler.validation import Strict, from_text

Count = Annotated[int, Field(ge=1, lt=1 << 31)]
Stops = Annotated[list[StopString], from_text(lambda text: [text])]
Penalty = Annotated[float, Field(ge=-2, le=2)]


class TextPart(Strict):
    """A part of a message's content. Only text is taken."""

    type: Literal["text"]
    text: str

    @model_validator(mode="before")
    @classmethod
    def _is_text(cls, part: Any) -> Any:
        if isinstance(part, dict) and part.get("type") != "text":
            raise ValueError(f"hotseat does not support content of type {part.get('type')!r}")
        return part


Parts = Annotated[list[TextPart], from_text(lambda text: [{"type": "text", "text": text}])]


class ChatMessage(Lenient):
    """One turn of the conversation."""

    neutral = {"tool_calls": [], "annotations": []}  # noqa: RUF012

    role: Literal["system", "developer", "user", "assistant"]
    content: Parts = Field(fail_fast=True)


class JsonSchema(Lenient):
    name: str = ""
    description: str = ""
    strict: bool = True  # a schema is always enforced
    schema_: Json = Field(alias="schema")


class ResponseFormat(Lenient):
    """Plain text, any JSON object, or JSON that follows a schema."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError('`json_schema` and the type "json_schema" go together')
        return self

    def to_schema(self) -> Json | None:
        if self.json_schema:
            return self.json_schema.schema_
        return {"type": "object"} if self.type == "json_object" else None


class StreamOptions(Lenient):
    neutral = {"include_obfuscation": False}  # noqa: RUF012

    include_usage: bool = False


class OpenAIChatRequest(Lenient):
    """The body of `/v1/chat/completions`."""

    neutral = {  # noqa: RUF012
        "n": 1,
        "tools": [],
        "tool_choice": "none",
        "store": False,
        "reasoning_effort": "none",
        "modalities": ["text"],
    }

    model: str = "auto"
    messages: list[ChatMessage] = Field(min_length=1, max_length=MOST_MESSAGES, fail_fast=True)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    top_k: int = Field(0, ge=0, lt=1 << 31)
    min_p: float = Field(0, ge=0, le=1)
    repeat_penalty: float = Field(1, ge=0.01, le=10)
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = Field({}, fail_fast=True)
    seed: int | None = None
    stop: Stops = Field([], max_length=MOST_STOPS, fail_fast=True)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    response_format: ResponseFormat = ResponseFormat(type="text")
    user: str = ""  # names the caller, and asks for nothing
    hotseat: JobOptions = JobOptions()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens differ; give one")
        return self

    def to_work(self) -> Generate:
        turns = [
            (turn.role.replace("developer", "system"), "".join(part.text for part in turn.content))
            for turn in self.messages
        ]
        return Generate(
            Prompt(conversation(turns)),
            Sampling(**{name: getattr(self, name) for name in Sampling.__slots__}),
            self.max_completion_tokens or self.max_tokens,
            tuple(self.stop),
            self.top_logprobs if self.logprobs else None,
            self.response_format.to_schema(),
        )
