"""A user's rows, with their question and their labels."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from scheduler.daemon.judgments.request import AnyQuestion
from scheduler.errors import invalid
from scheduler.evaluation.labels import Labels
from scheduler.files import read_json
from scheduler.judging.questions import Content, Question, ScoreQuestion, YesNoQuestion
from scheduler.rows import Row, column_key, read_rows
from scheduler.validation import problems

MOST_ROWS = 100_000
QUESTION: TypeAdapter[Question] = TypeAdapter(AnyQuestion)
OWN_INSTRUCTIONS = "(each row's own)"
LABEL = "label"


@dataclass(frozen=True)
class Columns:
    state: str = "state"
    label: str | None = None  # None: `label`, if the file has one
    group: str | None = None
    instructions: str | None = None
    names: Sequence[str] = ()  # for a file with no header
    yes: Sequence[str] = ()
    no: Sequence[str] = ()


@dataclass(frozen=True)
class Example:
    """One row, without its label."""

    line: int
    id: Any
    state: Content
    instructions: Content | None  # in place of the question's
    group: str

    def asked(self, question: Question) -> Question:
        own = {"instructions": self.instructions} if self.instructions else {}
        return question.model_copy(update=own)

    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.state, self.instructions]).encode()).hexdigest()[:10]


@dataclass
class Dataset:
    """The rows of a file, with their question and labels."""

    question: Question
    examples: list[Example]
    targets: list[list[float]] = field(default_factory=list)  # empty if there are no labels

    @property
    def is_family(self) -> bool:
        return any(example.instructions for example in self.examples)


def as_question(given: Any) -> Question:
    """From the text of a yes/no question, or a question object."""
    try:
        question = QUESTION.validate_python(
            {"type": "noul", "instructions": given} if isinstance(given, str) else given
        )
    except ValidationError as error:
        raise invalid(f"The question is not valid: {problems(error, skip=1)[0]}.") from None
    if len(question.options()) < 2:
        raise invalid("The question needs two options or levels at least.")
    return question


def load(path: Path, question_given: str | None, columns: Columns, at_least: int | None) -> Dataset:
    is_file = question_given is not None and question_given.lower().endswith(".json")
    given = read_json(Path(question_given or "")) if is_file else question_given
    question = YesNoQuestion(instructions=OWN_INSTRUCTIONS) if given is None else as_question(given)
    if at_least is not None and not (
        isinstance(question, ScoreQuestion) and 0 < at_least < len(question.criteria)
    ):
        raise invalid("--at-least must be a level of a score, and not its lowest.")
    rows = read_rows(path, columns.state, columns.names, MOST_ROWS)
    present = {name for row in rows for name in row.values}
    for name in filter(None, (columns.label, columns.group, columns.instructions)):
        if column_key(name) not in present:
            raise invalid(f"{path} has no column {name!r}. It has: {', '.join(sorted(present))}.")
    usual = "question" if given is None and "instructions" not in present else "instructions"
    examples = [_example(row, columns, columns.instructions or usual) for row in rows]
    for example in examples:
        if given is None and not example.instructions:
            raise invalid(f"Line {example.line} has no question. Give one with --question.")
    dataset, label = Dataset(question, examples), column_key(columns.label or LABEL)
    if label in present:
        labels = Labels(question, columns.yes, columns.no)
        dataset.targets = [_target(row, label, labels, path) for row in rows]
    return dataset


def _example(row: Row, columns: Columns, instructions: str) -> Example:
    """Rows with the same text always share a group, or one would be held out from its twin."""
    state = row.content(columns.state)
    group = row.content(columns.group or "group") or state
    return Example(
        row.line, row.values.get("id"), state, row.content(instructions), json.dumps(group)
    )


def _target(row: Row, column: str, labels: Labels, path: Path) -> list[float]:
    try:
        if row.values.get(column) in (None, ""):
            raise ValueError("the label is missing")
        return labels.target(row.values[column])
    except ValueError as error:
        raise invalid(f"Cannot use {path}: line {row.line}: {error}.") from None
