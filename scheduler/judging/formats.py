"""A prompt format: how a question is put to a model, as data."""

import hashlib
import math
from collections.abc import Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from scheduler.aliases import Json
from scheduler.engines.work import Label, Message, Prompt, Read
from scheduler.judging import templates
from scheduler.judging.questions import ChoiceQuestion, Option, Question, YesNoQuestion
from scheduler.judging.templates import JudgedState
from scheduler.validation import Strict, from_text


def spellings(*words: str) -> Label:
    return tuple(prefix + word for word in words for prefix in ("", " "))


def _distinct(labels: tuple[Label, ...]) -> tuple[Label, ...]:
    every = [spelling for label in labels for spelling in label]
    if not all(labels) or not all(spelling.strip() for spelling in every):
        raise ValueError("a label cannot be blank")
    if len(set(every)) < len(every):
        raise ValueError("two labels have the same spelling")
    return labels


Spellings = Annotated[Label, from_text(lambda word: (word,))]
Labels = Annotated[tuple[Spellings, ...], Field(min_length=2), AfterValidator(_distinct)]
Template = Annotated[str, AfterValidator(templates.checked)]
Temperature = Annotated[float, Field(ge=0.01, le=100)]


class Format(Strict):
    """Templates and labels that turn a question into a read."""

    version: int = Field(ge=1)
    prompt: Template
    system: Template | None = None
    raw: bool = False  # the text is the whole prompt, with no chat template around it
    questions: tuple[Literal["noul", "choice", "score"], ...] = ("noul", "choice", "score")
    noul_criteria: bool = True  # whether it has a place for a described yes and no
    yes_no: Annotated[Labels, Field(max_length=2)] = (
        spellings("Yes", "yes", "YES"),
        spellings("No", "no", "NO"),
    )
    labels: Labels = tuple(map(spellings, ascii_uppercase))
    temperature: Temperature = 1
    knockout_temperature: Temperature = 1
    larger_groups_first: bool = False  # in a knockout. Otherwise they are spread among the others.
    instruction: str = ""

    def digest(self) -> str:
        """Changes with any edit, whether or not the version was raised."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]

    def groups(self, count: int, most_labels: int) -> list[range]:
        """The options of each read: near-equal groups, in order."""
        groups = math.ceil(count / min(most_labels, len(self.labels)))
        least, more = divmod(count, groups)
        edges = (
            least * index
            + (min(index, more) if self.larger_groups_first else math.ceil(more * index / groups))
            for index in range(groups + 1)
        )
        return [range(start, end) for start, end in pairwise(edges)]

    def asked_alike_before(self, digest: str, question: Question, most_labels: int) -> bool:
        """Whether that is the digest of the version before this one, which had the same reads."""
        count = len(question.options())
        before = self.model_copy(update={"version": self.version - 1, "larger_groups_first": False})
        has_same_groups = before.groups(count, most_labels) == self.groups(count, most_labels)
        return self.larger_groups_first and has_same_groups and before.digest() == digest

    def why_cannot_take(self, question: Question, most_labels: int) -> str | None:
        options, size = question.options(), min(most_labels, len(self.labels))
        if question.type not in self.questions:
            return f"it takes only {' and '.join(self.questions)} questions"
        if isinstance(question, YesNoQuestion):
            described = any(text for _, text in options)
            return "it takes no criteria" if described and not self.noul_criteria else None
        # A choice can be read in groups, and then in a final.
        most = size * size if isinstance(question, ChoiceQuestion) else size
        return f"it takes at most {most} options" if len(options) > most else None

    def read(self, state: JudgedState, question: Question, options: Sequence[Option]) -> Read:
        every_label = self.yes_no if isinstance(question, YesNoQuestion) else self.labels
        labels = every_label[: len(options)]
        values: Json = {
            "type": question.type,
            "instructions": question.instructions or "",
            "instruction": self.instruction,
            "options": [
                {"label": label[0], "id": name, "text": templates.as_text(text or "")}
                for label, (name, text) in zip(labels, options, strict=True)
            ],
        }
        messages = [Message("user", templates.render(self.prompt, state, values))]
        if self.system is not None:
            system = templates.render(self.system, state, values, is_system=True)
            messages.insert(0, Message("system", system))
        return Read(Prompt(tuple(messages), templated=not self.raw, bos=not self.raw), labels)
