"""The three kinds of question, as callers write them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from scheduler.validation import Strict

MOST_OPTIONS = 255
MOST_LEVELS = 16


def _check_content(value: object) -> object:
    if not isinstance(value, str | dict | list):
        raise ValueError("must be a string, an object or an array")
    return value


Content = Annotated[Any, BeforeValidator(_check_content)]


class Outcomes(Strict):
    true: Content | None = None
    false: Content | None = None


class YesNoQuestion(Strict):
    """A yes/no question, which System One calls a `noul`."""

    type: Literal["noul"] = "noul"
    instructions: Content | None = None
    criteria: Outcomes | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self.instructions and not any(text for _, text in self.options()):
            raise ValueError("a noul needs instructions, or criteria that describe an outcome")
        return self

    def options(self) -> list[tuple[str, Content | None]]:
        criteria = self.criteria or Outcomes()
        return [("true", criteria.true), ("false", criteria.false)]


class ChoiceQuestion(Strict):
    """Picks one of several named options."""

    type: Literal["choice"] = "choice"
    instructions: Content | None = None
    criteria: dict[str, Content | None] = Field(
        min_length=1, max_length=MOST_OPTIONS, fail_fast=True
    )

    def options(self) -> list[tuple[str, Content | None]]:
        return list(self.criteria.items())


class ScoreQuestion(Strict):
    """Picks a level on a scale."""

    type: Literal["score"] = "score"
    instructions: Content | None = None
    criteria: list[Content] = Field(min_length=1, max_length=MOST_LEVELS, fail_fast=True)

    def options(self) -> list[tuple[str, Content | None]]:
        return [(str(level), text) for level, text in enumerate(self.criteria)]


Question = YesNoQuestion | ChoiceQuestion | ScoreQuestion
Option = tuple[str, Content | None]  # its id and its description
