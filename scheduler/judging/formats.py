"""Prompt formats: how a question is put to a model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase

from scheduler.judging.prompt import Message, Prompt, Segment
from scheduler.judging.questions import Choice, Content, Noul, Option, Question
from scheduler.judging.reads import Label, Read


@dataclass(frozen=True)
class State:
    """What is being judged. Its text is made once, however many questions are asked of it."""

    content: Content

    @cached_property
    def text(self) -> str:
        return _text(self.content)

    @cached_property
    def json(self) -> str:
        return _json(self.content)


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[State, Question, Sequence[Option]], Read]
    most_labels: int
    temperature: float = 1
    knockout_temperature: float = 1


def _json(content: Content) -> str:
    return json.dumps(content, ensure_ascii=False)


def _text(content: Content) -> str:
    return content if isinstance(content, str) else _json(content)


def _spellings(*words: str) -> Label:
    return tuple(prefix + word for word in words for prefix in ("", " "))


YES_NO = (_spellings("Yes", "yes", "YES"), _spellings("No", "no", "NO"))


def _chat_read(state: State, question: Question, options: Sequence[Option]) -> Read:
    """For any chat model. The state comes first, so that every question reuses it."""
    lines = [_text(question.instructions or "Which of these applies?")]
    labels: tuple[Label, ...]
    if isinstance(question, Noul):
        described = zip(("Yes", "No"), options, strict=True)
        lines += [f"{word}: {_text(text)}" for word, (_, text) in described if text]
        lines[-1] += "\nAnswer Yes or No." if len(lines) > 1 else " Answer Yes or No."
        labels = YES_NO
    else:
        for letter, (name, text) in zip(ascii_uppercase, options, strict=False):
            parts = [name] if isinstance(question, Choice) else []
            lines.append(f"{letter}. " + ": ".join(parts + ([_text(text)] if text else [])))
        lines.append("Answer with the letter only.")
        labels = tuple(_spellings(letter) for letter in ascii_uppercase[: len(options)])
    segments = (
        Segment('Text: "', frame=True),
        Segment(state.text),
        Segment('"\n\n', frame=True, recurs=True),
        Segment("\n".join(lines)),
    )
    return Read(Prompt((Message("user", segments),)), labels)


# JevK5's interface, which must match to the byte: github.com/allebee/jevk5 (Apache-2.0), whose
# prompt comes from SemIf (MIT).
JEVK5_OPENING = (
    "<|im_start|>system\nApply the supplied criterion to the supplied evidence. Choose exactly one "
    "listed option. Respond with only its uppercase letter, with no explanation or reasoning."
    '<|im_end|>\n<|im_start|>user\n{"evidence": '
)
JEVK5_CLOSING = "}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


def _jevk5_read(state: State, question: Question, options: Sequence[Option]) -> Read:
    listed = []
    for letter, (name, text) in zip(ascii_uppercase, options, strict=False):
        default = f"The proposition is {name}." if isinstance(question, Noul) else name
        listed.append({"letter": letter, "description": f"{name}: {_text(text or default)}"})
    segments = (
        Segment(JEVK5_OPENING, frame=True),
        Segment(state.json),
        Segment(', "criterion":', frame=True, recurs=True),
        Segment(f' {_json(question.instructions or "")}, "options": {_json(listed)}'),
        Segment(JEVK5_CLOSING, frame=True),
    )
    labels = tuple((letter,) for letter in ascii_uppercase[: len(options)])
    return Read(Prompt((Message("user", segments),), templated=False), labels)


FORMATS = {
    format.name: format
    for format in (
        Format("chat", _chat_read, most_labels=26),
        Format("jevk5", _jevk5_read, 16, temperature=1.22, knockout_temperature=0.93),
        Format("jevk5-2b", _jevk5_read, 16, temperature=1.42, knockout_temperature=0.77),
    )
}
