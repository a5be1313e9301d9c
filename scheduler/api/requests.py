"""What OpenAI's and Ollama's requests share."""

import math
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated, Any, ClassVar, TypeVar

import pytimeparse2
from pydantic import Field, model_validator
from starlette.requests import Request

from scheduler.api.http import daemon_of
from scheduler.core.tasks import Priority
from scheduler.daemon.jobs import JobOptions
from scheduler.engines.work import Embed, Generate, Message, Relay, Segment, Work
from scheduler.validation import Strict, from_text

MOST_STOPS = 64
LONGEST_STOP = 1000
MOST_MESSAGES = 10_000
MOST_TEXTS = 10_000
LONGEST_DURATION = 40  # the parser's time grows much faster than its text
LONGEST_KEEP_ALIVE_S = 1 << 31
BETWEEN_TEXTS = "\n\n"  # as Ollama joins a message's parts, and messages of one role
StopString = Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]
Texts = Annotated[list[str], from_text(lambda text: [text])]
Options = TypeVar("Options", bound=JobOptions)


def conversation(turns: Iterable[tuple[str, str]]) -> tuple[Message, ...]:
    """From roles and texts. A system prompt that comes first is likely to come again."""
    runs = groupby(turns, key=lambda turn: turn[0])
    joined = ((role, BETWEEN_TEXTS.join(text for _, text in run)) for role, run in runs)
    return tuple(
        Message(role, (Segment(text, recurs=(index, role) == (0, "system")),))
        for index, (role, text) in enumerate(joined)
    )


def keep_alive_seconds(given: Any) -> float | None:
    """A negative time means for ever."""
    if given is None:
        return None
    is_text = isinstance(given, str) and len(given) <= LONGEST_DURATION
    seconds = pytimeparse2.parse(given) if is_text else given
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise ValueError('must be seconds, or a duration such as "5m"')
    return float(seconds) if 0 <= seconds < LONGEST_KEEP_ALIVE_S else math.inf


def with_urls_priority(request: Request, options: Options) -> Options:
    """A priority in the body goes before that of the base URL."""
    priority = options.priority or request.state.priority
    return (
        options
        if priority is options.priority
        else options.model_copy(update={"priority": priority})
    )


def job_options(request: Request, options: JobOptions, work: Work, model: str) -> JobOptions:
    """Embeddings are interactive, and so is one token from the generator in Ollama's format."""
    options, daemon = with_urls_priority(request, options), daemon_of(request)
    is_brief = isinstance(work, Embed) or (isinstance(work, Relay) and work.embeds)
    if isinstance(work, Generate | Relay) and work.max_tokens == 1 and work.prompt.messages:
        record = daemon.catalog.known(model)
        is_generator = record is not None and record.name == daemon.settings.generator
        is_brief |= is_generator and request.scope["path"].startswith("/api/")
    if options.priority or not is_brief:
        return options
    return options.model_copy(update={"priority": Priority.INTERACTIVE})


class Lenient(Strict):
    """An object in which a null, or a value that asks for nothing, counts as left out."""

    neutral: ClassVar[dict[str, tuple[object, ...]]] = {}
    """Unsupported fields, each with the values that ask for nothing."""
    harmless: ClassVar[tuple[str, ...]] = ()
    """Fields that have no bearing on the reply."""

    @model_validator(mode="before")
    @classmethod
    def _drop_what_asks_for_nothing(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            key: value
            for key, value in values.items()
            if key not in cls.harmless and value not in (None, *cls.neutral.get(key, ()))
        }


class GenerationOptions(JobOptions):
    plain_text: bool = False  # in our own engines it always is, unless a prompt is raw


class WithOptions(Lenient):
    """A request that may have a `hotseat` object."""

    hotseat: GenerationOptions = GenerationOptions()
