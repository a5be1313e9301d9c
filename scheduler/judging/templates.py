"""A format's Jinja templates. What a template spells out is frame; what it prints stays text."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.runtime import Context

from scheduler.engines.work import Segment
from scheduler.errors import invalid
from scheduler.judging.questions import Content

NAMES = ("state", "type", "instructions", "instruction", "options")
# Stands for a printed value, so that a long state is shared by its questions and never copied.
# Lone surrogates cannot occur in valid Unicode text.
PRINTED = re.compile("\ud802(\\d+)\ud803")
SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class JudgedState:
    """What is being judged. Its text is made once, however many questions are asked of it."""

    content: Content

    @cached_property
    def text(self) -> str:
        return as_text(self.content)

    @cached_property
    def json(self) -> str:
        return _json(self.content)


def _json(content: Content) -> str:
    return json.dumps(content, ensure_ascii=False)


def as_text(content: Content) -> str:
    return content if isinstance(content, str) else _json(content)


@jinja2.pass_context
def _json_filter(context: Context, value: Content) -> str:
    state: JudgedState = context["_state"]
    return state.json if value is state.content else _json(_defined(value))


@jinja2.pass_context
def _print(context: Context, value: Content) -> str:
    state, printed = context["_state"], context["_printed"]
    if isinstance(value, str) and value is not state.content and PRINTED.search(value):
        return value  # a macro's output, whose values are already set aside
    printed.append(state.text if value is state.content else as_text(_defined(value)))
    return f"\ud802{len(printed) - 1}\ud803"


def _defined(value: Content) -> Content:
    return str(value) if isinstance(value, jinja2.Undefined) else value  # which raises


ENVIRONMENT = jinja2.Environment(
    undefined=jinja2.StrictUndefined, finalize=_print, keep_trailing_newline=True
)
ENVIRONMENT.filters["json"] = _json_filter
_compiled = cache(ENVIRONMENT.from_string)


def checked(source: str) -> str:
    try:
        used = meta.find_undeclared_variables(ENVIRONMENT.parse(source))
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the template: {error.message}") from None
    except RecursionError:
        raise ValueError("the template is nested too deeply") from None
    if unknown := used - {*NAMES, *ENVIRONMENT.globals}:
        raise ValueError(f"the template uses {unknown.pop()!r}; it may use {', '.join(NAMES)}")
    return source


def render(
    source: str, state: JudgedState, values: Mapping[str, Any], *, is_system: bool = False
) -> tuple[Segment, ...]:
    printed: list[str] = []
    try:
        text = _compiled(source).render(values, state=state.content, _state=state, _printed=printed)
        parts = _filled_in(text, printed)
    except Exception as error:  # a template is a program, and can raise anything
        message = f"The prompt format does not fit this state or question: {error}."
        raise invalid(message) from None
    segments: list[Segment] = []
    for index, piece in enumerate(parts):
        is_frame = index % 2 == 0
        if not piece:
            continue
        if segments and segments[-1].frame == is_frame:  # two values could spell a control token
            piece = segments.pop().text + piece
        segments.append(_frame(piece) if is_frame else Segment(piece))
    if (shared := _end_of_system(segments) if is_system else _end_of(state, segments)) is not None:
        segments[shared] = replace(segments[shared], recurs=True)
    return tuple(segments)


@lru_cache(maxsize=256)
def _frame(text: str) -> Segment:
    """The same few come between all the options of all questions."""
    return Segment(text, frame=True)


def _filled_in(text: str, printed: list[str]) -> list[str]:
    """Frame and printed values, by turns."""
    parts = PRINTED.split(text)
    numbers = list(map(int, parts[1::2]))
    if any(map(SURROGATE.search, parts[::2])) or max(numbers, default=-1) >= len(printed):
        raise ValueError("a filter changes text that was already printed; filter the value itself")
    parts[1::2] = [printed[number] for number in numbers]
    return parts


def _end_of_system(segments: list[Segment]) -> int | None:
    """A system prompt may go to disk at once, so one that holds a caller's text is not marked."""
    return 0 if len(segments) == 1 and segments[0].frame else None


def _end_of(state: JudgedState, segments: list[Segment]) -> int | None:
    """The last segment that all questions about this state share."""
    fields = state.content.values() if isinstance(state.content, dict) else ()
    own = {id(text) for text in (*vars(state).values(), *fields)}
    places = [index for index, segment in enumerate(segments) if id(segment.text) in own]
    if not places:
        return None
    following = segments[places[-1] + 1 :][:1]
    return places[-1] + any(segment.text.strip() for segment in following)
