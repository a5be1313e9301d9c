"""How large work is: for the model's context, and in the daemon's memory."""

import sys
from collections.abc import Iterable

from scheduler.daemon.catalog import ModelRecord
from scheduler.engines.work import (
    MOST_BYTES_PER_TOKEN,
    MOST_WORDS_PER_TOKEN,
    Embed,
    Generate,
    Read,
    Step,
    Work,
)
from scheduler.errors import Fault, HotseatError

# Python's objects, apart from their text.
TASK_BYTES = 6000
MESSAGE_BYTES = 112
SEGMENT_BYTES = 64
STEP_BYTES = 500
ODDS_BYTES = 130
LONG_TEXT_CHARACTERS = 64


def has_known_context(model: ModelRecord) -> bool:
    """A shared engine may give a model more than we assume, which only a load shows."""
    return not model.driver.traits.is_shared or "context" in model.driver.settings.model_fields_set


def check_length(model: ModelRecord, work: Work, text: bytes) -> None:
    """Refuses what no tokenizer could fit in the context. `text` is the work's flat prompt."""
    texts: Iterable[bytes] = [text] if isinstance(work, Read | Generate) else []
    if isinstance(work, Generate) and work.may_drop_turns:
        texts = [work.prompt.from_turn(-1).flat()]
    elif isinstance(work, Embed) and not work.truncate:
        texts = map(str.encode, work.prompt.texts())
    for one in texts:
        if length := hopeless_length(model, one):
            raise HotseatError(
                Fault.PROMPT_TOO_LONG,
                f"The prompt has {length}, far more than the {model.driver.context} tokens that "
                "the model's context holds. Nothing was cut: shorten it, or raise `context`.",
            )


def hopeless_length(model: ModelRecord, text: bytes) -> str | None:
    """Says how long a text is, if it is sure not to fit."""
    if len(text) > model.driver.context * MOST_BYTES_PER_TOKEN:
        return f"{len(text)} bytes"
    most = int(model.driver.context * MOST_WORDS_PER_TOKEN)
    if len(text) > 2 * most and has_known_context(model) and len(text.split(None, most)) > most:
        return f"over {most} words"
    return None


def held_by_work(works: Iterable[Work]) -> int:
    """A long text counts once, however many of the prompts share it."""
    total, long_texts = 0, {}
    for work in works:
        total += TASK_BYTES + MESSAGE_BYTES * len(work.prompt.messages)
        for text in work.prompt.texts():
            total += SEGMENT_BYTES
            if len(text) > LONG_TEXT_CHARACTERS:
                long_texts[id(text)] = text
    return total + sum(map(sys.getsizeof, long_texts.values()))


def held_by_step(step: Step) -> int:
    odds = sum(1 + len(one.top) for one in step.odds) if step.odds else 0
    data = step.piece.data if step.piece else b""
    return STEP_BYTES + len(step.text) + len(step.thinking) + len(data) + odds * ODDS_BYTES
