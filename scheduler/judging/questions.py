"""The three kinds of question, as callers write them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MOST_OPTIONS = 255
MOST_LEVELS = 16


def _check_content(value: object) -> object:
    if not isinstance(value, str | dict | list):
        raise ValueError("must be a string, an object or an array")
    return value


Content = Annotated[Any, BeforeValidator(_check_content)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Outcomes(Strict):
    true: Content | None = None
    false: Content | None = None


class Noul(Strict):
    """A yes/no question."""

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


class Choice(Strict):
    type: Literal["choice"] = "choice"
    instructions: Content | None = None
    criteria: dict[str, Content | None] = Field(min_length=1, max_length=MOST_OPTIONS)

    def options(self) -> list[tuple[str, Content | None]]:
        return list(self.criteria.items())


class Score(Strict):
    type: Literal["score"] = "score"
    instructions: Content | None = None
    criteria: list[Content] = Field(min_length=1, max_length=MOST_LEVELS)

    def options(self) -> list[tuple[str, Content | None]]:
        return [(str(level), text) for level, text in enumerate(self.criteria)]


Question = Noul | Choice | Score
Option = tuple[str, Content | None]  # its id and its description
