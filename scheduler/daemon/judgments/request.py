"""A request for a judgment."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from scheduler.daemon.jobs import JobOptions
from scheduler.judging.questions import Content, Question
from scheduler.validation import Strict

MOST_QUESTIONS = 1000

Probability = Annotated[float, Field(ge=0, le=1, strict=True)]
NullIsEmpty = BeforeValidator(lambda given: {} if given is None else given)


class JudgmentOptions(JobOptions):
    threshold: Probability | Annotated[dict[str, Probability], Field(fail_fast=True)] | None = None
    at_least: int | None = Field(None, ge=0)
    partial: bool = False
    format: str | None = None
    lesson: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    hidden: bool = False


def _refuse_boxes(question: Any) -> Any:
    if isinstance(question, dict) and question.get("type") == "box":
        raise ValueError("box questions are about images, and hotseat judges only text")
    return question


AnyQuestion = Annotated[Question, Field(discriminator="type"), BeforeValidator(_refuse_boxes)]


class JudgmentRequest(Strict):
    """A state, and the questions to answer about it."""

    model: str = "auto"
    state: Content
    questions: dict[str, AnyQuestion] = Field(
        min_length=1, max_length=MOST_QUESTIONS, fail_fast=True
    )
    assets: Any = None
    keep_alive: str | float | None = Field(None, exclude=True)  # Ollama's clients may send it
    hotseat: Annotated[JudgmentOptions, NullIsEmpty] = JudgmentOptions()

    @field_validator("assets")
    @classmethod
    def _has_no_images(cls, assets: Any) -> None:
        if assets:
            raise ValueError("assets are images, and hotseat judges only text")
