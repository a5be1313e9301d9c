"""Runs questions on one model side by side, a round of reads at a time."""

import asyncio
from collections.abc import Callable, Mapping
from itertools import islice
from typing import cast

from scheduler.engines.work import Outcome, Read, Reading
from scheduler.errors import HotseatError
from scheduler.judging.answers import ModelAnswer
from scheduler.judging.asking import QuestionReads


async def run_rounds(
    submit: Callable[[list[Read]], list[asyncio.Future[Outcome]]],
    questions: Mapping[str, QuestionReads],
    fail_fast: bool,
) -> dict[str, ModelAnswer | HotseatError]:
    outcomes: dict[str, ModelAnswer | HotseatError] = {}
    rounds: dict[str, list[Read]] = {}

    def advance(name: str, results: "list[asyncio.Future[Reading]] | None") -> None:
        try:
            readings = None if results is None else [result.result() for result in results]
            rounds[name] = questions[name].send(readings)  # type: ignore[arg-type]
        except StopIteration as end:
            outcomes[name] = end.value
        except HotseatError as error:
            if fail_fast:
                raise
            outcomes[name] = error

    for name in questions:
        advance(name, None)
    while rounds:
        try:
            results = submit([read for reads in rounds.values() for read in reads])
        except HotseatError as error:
            if fail_fast:
                raise
            outcomes |= dict.fromkeys(rounds, error)
            break
        await asyncio.gather(*results, return_exceptions=not fail_fast)
        in_order = iter(cast("list[asyncio.Future[Reading]]", results))
        for name in list(rounds):
            advance(name, list(islice(in_order, len(rounds.pop(name)))))
    return {name: outcomes[name] for name in questions}
