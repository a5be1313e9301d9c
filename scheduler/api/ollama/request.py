"""Ollama's requests. What the typed fields cannot carry is listed, for llama.cpp to refuse."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import pytimeparse2
from pydantic import ConfigDict, Field

from scheduler.aliases import Json
from scheduler.api.requests import MOST_MESSAGES, MOST_STOPS, Lenient, StopString, conversation
from scheduler.daemon.jobs import JobOptions
from scheduler.engines.protocol import RUNNER_OPTIONS
from scheduler.engines.work import Embed, Generate, LoadOnly, Prompt, RelayedRequest, Sampling, Work
from scheduler.validation import from_text

MOST_TEXTS = 10_000
LONGEST_DURATION = 40  # the parser's time grows much faster than its text
ROLES = ("system", "user", "assistant")
Whole = Annotated[int, Field(ge=-(1 << 31), lt=1 << 31)]
Share = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-100, le=100)]
Texts = Annotated[list[str], from_text(lambda text: [text] if text else [])]


def _seconds(text: str) -> object:
    if len(text) > LONGEST_DURATION or (seconds := pytimeparse2.parse(text)) is None:
        raise ValueError('must be seconds, or a duration such as "5m"')
    return seconds


class OpenFields(Lenient):
    """An object that takes unknown fields, and can list those that ask for something."""

    model_config = ConfigDict(extra="allow")
    harmless: ClassVar[tuple[str, ...]] = ()

    def extras(self, prefix: str = "") -> Iterator[str]:
        for name, value in (self.model_extra or {}).items():
            if name not in self.harmless and value not in ("", [], {}):
                yield prefix + name


class OllamaOptions(OpenFields):
    """A request's `options`, with Ollama's defaults."""

    harmless = (*RUNNER_OPTIONS, "num_keep")

    temperature: float = Field(0.8, ge=0, le=100)
    top_p: Share = 0.9
    top_k: Whole = 40
    min_p: Share = 0
    repeat_penalty: float = Field(1, ge=0.01, le=100)
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    seed: int = -1
    num_predict: Whole = -1
    num_ctx: int = Field(0, ge=0, le=1 << 20)
    stop: list[StopString] = Field([], max_length=MOST_STOPS, fail_fast=True)

    def sampling(self) -> Sampling:
        shared = self.model_dump(include=set(Sampling.__slots__) - {"logit_bias"})
        shared["seed"] = None if self.seed == -1 else self.seed
        return Sampling(**shared)


class OllamaRequest(OpenFields):
    """What every request for work has."""

    harmless = ("shift",)

    model: str = Field(min_length=1)
    options: OllamaOptions = OllamaOptions()
    keep_alive: Annotated[float | None, from_text(_seconds)] = None
    truncate: bool = False
    hotseat: JobOptions = JobOptions()

    def to_work(self, path: str, body: Json) -> Work:
        raise NotImplementedError

    def _relayed(self, path: str, body: Json, *extras: str) -> RelayedRequest:
        own = {name: value for name, value in body.items() if name != "hotseat"}
        every_extra = (*self.extras(), *self.options.extras("options."), *extras)
        return RelayedRequest(path, own, every_extra)


class EmbedRequest(OllamaRequest):
    """The body of `/api/embed`."""

    input: Texts = Field([], max_length=MOST_TEXTS, fail_fast=True)
    dimensions: Whole = Field(0, ge=0)

    def to_work(self, path: str, body: Json) -> Work:
        prompt = Prompt.of(*self.input)
        return Embed(prompt, self.truncate, self.dimensions or None, self._relayed(path, body))


class TextRequest(OllamaRequest):
    """What both requests for text have."""

    stream: bool = True
    format: Literal["", "json"] | Json = ""
    think: bool | str = False
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    def _generate(self, prompt: Prompt, relayed: RelayedRequest) -> Generate:
        return Generate(
            prompt,
            self.options.sampling(),
            self.options.num_predict if self.options.num_predict > 0 else None,
            tuple(self.options.stop),
            self.top_logprobs if self.logprobs else None,
            {"type": "object"} if self.format == "json" else self.format or None,
            relayed,
        )


class GenerateRequest(TextRequest):
    """The body of `/api/generate`."""

    prompt: str = ""
    system: str = ""
    raw: bool = False

    def to_work(self, path: str, body: Json) -> Work:
        if not self.prompt:
            return LoadOnly()
        if self.raw:  # its control tokens are meant as such
            prompt = Prompt.of(self.prompt, frame=True, templated=False, think=bool(self.think))
        else:
            turns = [("system", self.system)] * bool(self.system) + [("user", self.prompt)]
            prompt = Prompt(conversation(turns), think=bool(self.think))
        extras = ["system (with raw)"] * bool(self.raw and self.system)
        return self._generate(prompt, self._relayed(path, body, *extras))


class OllamaMessage(OpenFields):
    harmless = ("thinking",)  # templates leave earlier thinking out

    role: str
    content: str = ""


class OllamaChatRequest(TextRequest):
    """The body of `/api/chat`."""

    messages: list[OllamaMessage] = Field([], max_length=MOST_MESSAGES, fail_fast=True)

    def to_work(self, path: str, body: Json) -> Work:
        if not self.messages:
            return LoadOnly()
        turns = [(turn.role.lower(), turn.content) for turn in self.messages]
        extras = {name for turn in self.messages for name in turn.extras("messages.")}
        extras |= {f"the role {role[:50]!r}" for role, _ in turns if role not in ROLES}
        prompt = Prompt(conversation(turns), think=bool(self.think))
        return self._generate(prompt, self._relayed(path, body, *sorted(extras)))
