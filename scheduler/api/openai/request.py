"""OpenAI's requests for text, as our own engines take them. Other fields are refused by name."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from scheduler.aliases import Json
from scheduler.api.requests import (
    BETWEEN_TEXTS,
    MOST_MESSAGES,
    MOST_STOPS,
    Lenient,
    StopString,
    WithOptions,
    conversation,
)
from scheduler.engines.work import Generate, Prompt, Sampling
from scheduler.validation import from_text

Count = Annotated[int, Field(ge=1, lt=1 << 31)]
Stops = Annotated[list[StopString], from_text(lambda text: [text] if text else [])]
Penalty = Annotated[float, Field(ge=-2, le=2)]


class TextPart(Lenient):
    """A part of a message's content. Only text is taken."""

    harmless = ("cache_control",)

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

    neutral = {"tool_calls": ([],), "annotations": ([],)}  # noqa: RUF012
    # As in Ollama, the model sees none of these.
    harmless = ("name", "reasoning", "reasoning_content")

    role: Literal["system", "developer", "user", "assistant"]
    content: Parts = Field([], fail_fast=True)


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
    harmless = ("include_obfuscation",)

    include_usage: bool = False


class OpenAIRequest(WithOptions):
    """What both requests for text have."""

    neutral = {  # noqa: RUF012
        "n": (1,),
        "best_of": (1,),
        "echo": (False,),
        "suffix": ("",),
        "tools": ([],),
        "tool_choice": ("none", "auto"),
        "store": (False,),
        "modalities": (["text"],),
    }
    harmless = (
        *("user", "safety_identifier", "metadata", "service_tier", "prompt_cache_key"),
        *("parallel_tool_calls", "keep_alive"),
    )

    model: str = "auto"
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

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens differ; give one")
        return self

    @property
    def wanted_logprobs(self) -> int | None:
        raise NotImplementedError

    def _generate(
        self, prompt: Prompt, schema: Json | None = None, drops: bool = False
    ) -> Generate:
        return Generate(
            prompt,
            Sampling(**{name: getattr(self, name) for name in Sampling.__slots__}),
            self.max_completion_tokens or self.max_tokens,
            tuple(self.stop),
            self.wanted_logprobs,
            schema,
            may_drop_turns=drops,
        )


class CompletionRequest(OpenAIRequest):
    """The body of `/v1/completions`. As in Ollama, the prompt goes through the chat template."""

    prompt: str = Field(min_length=1)
    logprobs: int | None = Field(None, ge=0, le=20)

    @property
    def wanted_logprobs(self) -> int | None:
        return self.logprobs

    def to_work(self) -> Generate:
        return self._generate(Prompt.of(self.prompt))


class OpenAIChatRequest(OpenAIRequest):
    """The body of `/v1/chat/completions`."""

    messages: list[ChatMessage] = Field(min_length=1, max_length=MOST_MESSAGES, fail_fast=True)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    response_format: ResponseFormat = ResponseFormat(type="text")
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high"] = "none"
    truncate: bool = True

    @model_validator(mode="after")
    def _asks_for_logprobs(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        return self

    @property
    def wanted_logprobs(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    def to_work(self) -> Generate:
        turns = (
            (
                turn.role.replace("developer", "system"),
                BETWEEN_TEXTS.join(part.text for part in turn.content),
            )
            for turn in self.messages
        )
        prompt = Prompt(conversation(turns), think=self.reasoning_effort != "none")
        return self._generate(prompt, self.response_format.to_schema(), self.truncate)
