"""What OpenAI's and Ollama's requests share."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, model_validator

from scheduler.engines.work import Message, Segment
from scheduler.validation import Strict

MOST_STOPS = 64
LONGEST_STOP = 1000
MOST_MESSAGES = 10_000
StopString = Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]


def conversation(turns: list[tuple[str, str]]) -> tuple[Message, ...]:
    """From roles and texts. A system prompt that comes first is likely to come again."""
    return tuple(
        Message(role, (Segment(text, recurs=(index, role) == (0, "system")),))
        for index, (role, text) in enumerate(turns)
    )


class Lenient(Strict):
    """An object in which a null, or a value that asks for nothing, counts as left out."""

    neutral: ClassVar[dict[str, object]] = {}
    """Unsupported fields, each with the value that asks for nothing."""

    @model_validator(mode="before")
    @classmethod
    def _drop_what_asks_for_nothing(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            key: value for key, value in values.items() if value not in (None, cls.neutral.get(key))
        }
