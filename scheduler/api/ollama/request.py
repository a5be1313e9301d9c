"""Ollama's requests, as our own engines take them. Other fields are refused by name."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PlainValidator

from scheduler.aliases import Json
from scheduler.api.requests import (
    MOST_MESSAGES,
    MOST_STOPS,
    MOST_TEXTS,
    GenerationOptions,
    Lenient,
    StopString,
    Texts,
    conversation,
    keep_alive_seconds,
)
from scheduler.engines.protocol import RUNNER_OPTIONS
from scheduler.engines.work import Embed, Generate, LoadOnly, Prompt, Sampling, Work

ROLES = ("system", "user", "assistant")
Whole = Annotated[int, Field(ge=-(1 << 31), lt=1 << 31)]
Share = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-100, le=100)]


class OpenFields(Lenient):
    """An object that takes unknown fields, and can list those that ask for something."""

    model_config = ConfigDict(extra="allow")

    def unsupported(self, prefix: str = "") -> Iterator[str]:
        """Ollama takes a false or empty value as one that was left out."""
        return (prefix + name for name, value in (self.model_extra or {}).items() if value)


class OllamaOptions(OpenFields):
    """A request's `options`, with Ollama's defaults."""

    neutral = {  # noqa: RUF012
        "tfs_z": (1,),
        "typical_p": (1,),
        "repeat_last_n": (64,),
        "repeat_penalty": (0,),
        "stop": ([""],),
    }
    harmless = (
        *RUNNER_OPTIONS,
        *("num_keep", "mirostat_tau", "mirostat_eta", "penalize_newline"),
        *("numa", "low_vram", "f16_kv", "use_mlock"),
    )

    temperature: float = Field(0.8, ge=0, le=100)
    top_p: Share = 0.9
    top_k: Whole = 40
    min_p: Share = 0
    repeat_penalty: float = Field(1, ge=0.01, le=100)
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    seed: int = -1
    num_predict: Whole = -1
    stop: list[StopString] = Field([], max_length=MOST_STOPS, fail_fast=True)

    def sampling(self) -> Sampling:
        shared = self.model_dump(include=set(Sampling.__slots__) - {"logit_bias"})
        shared["seed"] = None if self.seed == -1 else self.seed
        return Sampling(**shared)


class OllamaRequest(OpenFields):
    """What every request for work has."""

    harmless = ("shift", "runner")

    model: str = Field(min_length=1)
    options: OllamaOptions = OllamaOptions()
    keep_alive: Annotated[float | None, PlainValidator(keep_alive_seconds)] = None
    truncate: bool = True
    hotseat: GenerationOptions = GenerationOptions()

    def to_work(self) -> Work:
        raise NotImplementedError

    def unsupported(self, prefix: str = "") -> Iterator[str]:
        yield from super().unsupported()
        yield from self.options.unsupported("options.")


class EmbedRequest(OllamaRequest):
    """The body of `/api/embed`."""

    neutral = {"input": ("",)}  # noqa: RUF012

    input: Texts = Field([], max_length=MOST_TEXTS, fail_fast=True)
    dimensions: Whole = Field(0, ge=0)

    def to_work(self) -> Work:
        return Embed(Prompt.of(*self.input), self.truncate, self.dimensions or None)


class OneEmbeddingRequest(OllamaRequest):
    """The body of `/api/embeddings`, which has one text and never cuts it."""

    prompt: str = ""

    def to_work(self) -> Work:
        return Embed(Prompt.of(*filter(None, [self.prompt])), False, None)


class TextRequest(OllamaRequest):
    """What both requests for text have."""

    stream: bool = True
    format: Literal["", "json"] | Json = ""
    think: bool | str = False
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    def _generate(self, prompt: Prompt) -> Generate:
        return Generate(
            prompt,
            self.options.sampling(),
            self.options.num_predict if self.options.num_predict > 0 else None,
            tuple(self.options.stop),
            self.top_logprobs if self.logprobs else None,
            {"type": "object"} if self.format == "json" else self.format or None,
            may_drop_turns=self.truncate,
        )


class GenerateRequest(TextRequest):
    """The body of `/api/generate`."""

    prompt: str = ""
    system: str = ""
    raw: bool = False

    def to_work(self) -> Work:
        if not self.prompt:
            return LoadOnly()
        if self.raw:  # its control tokens are meant as such
            prompt = Prompt.of(self.prompt, frame=True, templated=False, think=bool(self.think))
        else:
            turns = [("system", self.system)] * bool(self.system) + [("user", self.prompt)]
            prompt = Prompt(conversation(turns), think=bool(self.think))
        return self._generate(prompt)

    def unsupported(self, prefix: str = "") -> Iterator[str]:
        yield from super().unsupported()
        yield from ["system (with raw)"] * bool(self.raw and self.system)


class OllamaMessage(OpenFields):
    harmless = ("thinking", "name")  # templates leave these out

    role: str
    content: str = ""


class OllamaChatRequest(TextRequest):
    """The body of `/api/chat`."""

    messages: list[OllamaMessage] = Field([], max_length=MOST_MESSAGES, fail_fast=True)

    def to_work(self) -> Work:
        if not self.messages:
            return LoadOnly()
        turns = ((turn.role.lower(), turn.content) for turn in self.messages)
        return self._generate(Prompt(conversation(turns), think=bool(self.think)))

    def unsupported(self, prefix: str = "") -> Iterator[str]:
        yield from super().unsupported()
        yield from sorted(
            {name for turn in self.messages for name in turn.unsupported("messages.")}
        )
        roles = {turn.role.lower() for turn in self.messages}.difference(ROLES)
        yield from (f"the role {role[:50]!r}" for role in sorted(roles))
