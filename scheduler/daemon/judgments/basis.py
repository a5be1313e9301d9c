"""A digest of all that an answer depends on but its request, for callers that store answers."""

import hashlib
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from scheduler.core.policy import AUTO_NAMES
from scheduler.daemon.judgments.answering import Judgments
from scheduler.daemon.judgments.rules import PromptedModel
from scheduler.daemon.storage.lessons import LessonStore
from scheduler.errors import HotseatError
from scheduler.validation import Strict


class WayOfAsking(Strict):
    """The fields of a request that choose among the daemon's models, formats and lessons."""

    model: str = "auto"
    format: str | None = None
    lesson: Annotated[str, Field(min_length=1)] | Literal[False] | None = None


async def basis_of(way: WayOfAsking, judgments: Judgments, lessons: LessonStore) -> str:
    """Each model is checked afresh, as its file may have changed since its last request."""
    from importlib.metadata import version

    catalog, rules = judgments.catalog, judgments.rules

    async def describe(model: PromptedModel) -> str:
        facts = await catalog.prepare(model.record)
        return repr((model.name, facts.identity, model.format_name, model.format.model_dump()))

    first = rules.prompted(await catalog.find(way.model), way.format)
    first.record.driver.expect_reads()
    # A release may ask or route in another way.
    parts = [version("hotseat"), await describe(first)]
    if way.model in AUTO_NAMES and (judge := judgments.dispatcher.view.policy.judge):
        with suppress(HotseatError):  # answers are then given without it
            parts.append(await describe(rules.prompted(catalog.records[judge])))
    if way.lesson is not False:
        used = [lessons.named(way.lesson)] if way.lesson else lessons.by_name.values()
        parts += sorted(lesson.model_dump_json(exclude={"rows"}) for lesson in used)
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
