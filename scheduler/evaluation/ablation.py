"""Changes one condition at a time, each step keeping those before it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError, model_validator
from scipy.special import softmax

from scheduler.aliases import Json
from scheduler.errors import invalid
from scheduler.evaluation.dataset import as_question
from scheduler.evaluation.intervals import gains, qualities
from scheduler.evaluation.metrics import Array, Rows, Scale
from scheduler.evaluation.passes import Pass
from scheduler.evaluation.study import READ, Study
from scheduler.files import read_json
from scheduler.judging.lessons import LEAST_PROBABILITY
from scheduler.judging.questions import ChoiceQuestion, Question
from scheduler.validation import SettingsTable, problems

MOST_VARIANTS = 50


class Variant(SettingsTable):
    """One entry of the user's file: a change to one condition."""

    name: str | None = None
    wording: str | Json | None = None
    layout: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    answer: Literal["written", "read"] | None = None

    @property
    def change(self) -> Json:
        return self.model_dump(exclude={"name"}, exclude_none=True)

    @model_validator(mode="after")
    def _changes_one_condition(self) -> Self:
        if len(self.change) != 1:
            raise ValueError("give one of wording, layout, temperature and answer")
        return self


@dataclass(frozen=True)
class AblationStep:
    name: str
    question: Question
    layout: str | None = None
    temperature: float | None = None
    answer: str = "read"


def read_steps(path: Path, question: Question, layouts: list[str]) -> list[AblationStep]:
    """The first is the generator's read, as it stands."""
    try:
        variants = TypeAdapter(list[Variant]).validate_python(read_json(path))
    except ValidationError as error:
        place, told = error.errors()[0]["loc"], problems(error, skip=1)[0]
        which = f"variant {int(place[0]) + 1}: " if place else ""
        raise invalid(f"Cannot use {path}: {which}{told}.") from None
    if not 0 < len(variants) <= MOST_VARIANTS:
        raise invalid(f"{path} must list 1 to {MOST_VARIANTS} variants.")
    steps = [AblationStep("as it stands", question)]
    for variant in variants:
        [(condition, value)], last = variant.change.items(), steps[-1].question
        if condition == "layout" and value not in layouts:
            raise invalid(f"There is no layout {value!r}. There are: {', '.join(layouts)}.")
        change = variant.change
        if condition == "wording":
            is_text = isinstance(value, str)
            reworded = as_question(
                last.model_dump() | {"instructions": value} if is_text else value
            )
            names = [[name for name, _ in one.options()] for one in (last, reworded)]
            if ChoiceQuestion in (type(last), type(reworded)) and names[0] != names[1]:
                raise invalid("A new wording of a choice must keep its options, in their order.")
            change = {"question": reworded}
        name = variant.name or f"{condition}: {str(value)[:60]}"
        steps.append(replace(steps[-1], name=name, **change))
    return steps


def run_steps(study: Study, steps: list[AblationStep], rows: Rows) -> list[Pass]:
    answerer, examples = study.answerer, [study.dataset.examples[row] for row in rows]

    def run(step: AblationStep) -> Pass:
        reworded = step.question.instructions != steps[0].question.instructions
        asked = [replace(one, instructions=None) for one in examples] if reworded else examples
        if step.answer == "written":
            return answerer.write(
                asked, step.question, step.name, step.temperature or 0, step.layout
            )
        layout = {"format": step.layout} if step.layout else {}
        return answerer.read(answerer.generator, asked, step.question, READ, **layout)

    return list(map(run, steps))


def compare_steps(
    scale: Scale,
    steps: list[AblationStep],
    passes: list[Pass],
    places: Rows,
    truth: Rows,
    groups: Rows,
) -> list[Json]:
    """`places` are the rows of the passes that have a truth. One with no answer counts as even."""

    def merits(step: AblationStep, done: Pass) -> Array:
        even = [1 / len(step.question.options())] * len(step.question.options())
        found = np.array([done.answers[place].get("probabilities", even) for place in places])
        if step.answer == "read" and step.temperature is not None:
            scores = np.log(np.maximum(found, LEAST_PROBABILITY))
            found = softmax(scores / max(step.temperature, 1e-9), axis=1)
        return Scale(step.question).merits(found, truth)

    every = list(map(merits, steps, passes))
    changes = gains(scale, list(zip(every[1:], every, strict=False)), truth, groups)
    return [
        {
            "name": step.name,
            "quality": float(qualities(scale, own[None], truth)[0]),
            "change": change and asdict(change),
            "unanswered": int((~done.answered[places]).sum()),
        }
        for step, own, done, change in zip(steps, every, passes, [None, *changes], strict=True)
    ]
