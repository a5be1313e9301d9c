"""What `hotseat teach` found out about a question."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from scheduler.engines.work import Head
from scheduler.judging.answers import ModelAnswer, softmax
from scheduler.judging.questions import MOST_OPTIONS, Question
from scheduler.validation import Strict, few_fields

NAME = r"^[a-z0-9][a-z0-9._-]{0,63}$"  # also a file's name, on systems that ignore case
LEAST_PROBABILITY = 1e-12


class Calibration(Strict):
    """Maps a model's probabilities onto the lesson's scale."""

    slope: float
    offsets: tuple[float, ...] = Field(fail_fast=True)

    def apply(self, probabilities: Sequence[float]) -> tuple[float, ...]:
        scores = (math.log(max(share, LEAST_PROBABILITY)) for share in probabilities)
        pairs = zip(scores, self.offsets, strict=True)
        return tuple(softmax([self.slope * score + offset for score, offset in pairs]))


class ModelFit(Strict):
    """A lesson's part for one model. It holds only for these weights and this prompt."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    model: str
    fingerprint: str
    prompt_digest: str
    calibration: Calibration
    head: Head | None = None

    @field_validator("head", mode="before")
    @classmethod
    def _is_small(cls, head: Any) -> Any:
        """A head is a plain dataclass, so `Strict`'s bounds do not reach it."""
        offsets = few_fields(head).get("offsets") if isinstance(head, dict) else None
        if isinstance(offsets, list) and len(offsets) > MOST_OPTIONS:
            raise ValueError(f"may have at most {MOST_OPTIONS} offsets")
        return head

    def calibrated(self, answer: ModelAnswer) -> ModelAnswer:
        slack = {
            option: more * abs(self.calibration.slope) for option, more in answer.slack.items()
        }
        return replace(
            answer, probabilities=self.calibration.apply(answer.probabilities), slack=slack
        )


class Lesson(Strict):
    """A calibration for each model, a threshold, and when to ask the judge."""

    version: Literal[1]
    name: str = Field(pattern=NAME)
    taught_at_s: float
    question: Annotated[Question, Field(discriminator="type")]
    is_family: bool  # its rows had their own instructions, so only a request that names it uses it
    threshold: float | None = Field(ge=0, le=1)
    at_least: int | None = Field(ge=0)
    close_log_odds: float = Field(ge=0)
    asks_judge: bool
    judge_is_no_worse: bool
    generator: ModelFit
    judge: ModelFit | None
    # A short hash of each, so that `eval` can tell them from held-out ones.
    rows: tuple[str, ...] = Field(fail_fast=True)

    @model_validator(mode="after")
    def _fits_its_question(self) -> Self:
        count = len(self.question.options())
        for fitted in self.fits():
            sizes = {len(part.offsets) for part in (fitted.calibration, fitted.head) if part}
            if sizes != {count}:
                raise ValueError(f"the part for {fitted.model} is not for {count} options")
        if (self.at_least or 0) >= count:
            raise ValueError(f"at_least is past the last of {count} levels")
        return self

    def fits(self) -> list[ModelFit]:
        return [fit for fit in (self.generator, self.judge) if fit]

    def covers(self, question: Question) -> bool:
        """Whether its numbers mean anything for this question, whatever the wording."""
        ours, theirs = ([name for name, _ in one.options()] for one in (self.question, question))
        return question.type == self.question.type and ours == theirs
