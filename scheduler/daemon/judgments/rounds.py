"""Runs questions on one model side by side, a round of reads at a time."""

import asyncio
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import cast

from scheduler.daemon.catalog import ModelRecord
from scheduler.daemon.intake import Intake
from scheduler.daemon.jobs import Job
from scheduler.daemon.pacing import Pacer
from scheduler.engines.work import Read, Reading
from scheduler.errors import Fault, HotseatError
from scheduler.judging.answers import ModelAnswer
from scheduler.judging.asking import QuestionReads

# A round takes no more questions once it has so many reads. A choice can need sixteen.
READS_IN_A_ROUND = 1000
# Any other fault would meet the questions that have not begun as well.
ONE_QUESTIONS_FAULTS = (Fault.PROMPT_TOO_LONG, Fault.UNTRUSTED_READ, Fault.INVALID_REQUEST)


async def run_rounds(
    intake: Intake,
    job: Job,
    model: ModelRecord,
    questions: Mapping[str, QuestionReads],
    fail_fast: bool,
) -> dict[str, ModelAnswer | HotseatError]:
    outcomes: dict[str, ModelAnswer | HotseatError] = {}
    rounds: dict[str, list[Read]] = {}
    waiting = deque(questions)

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
            while waiting and error.fault not in ONE_QUESTIONS_FAULTS:
                outcomes[waiting.pop()] = error

    async def run_round() -> None:
        count, pacer = sum(map(len, rounds.values())), Pacer(job)
        while waiting and count < READS_IN_A_ROUND:
            advance(name := waiting.popleft(), None)
            count += len(rounds.get(name, ()))
            await pacer.give_way()
        reads = [read for reads in rounds.values() for read in reads]
        results = await intake.submit_paced(job, model, reads)
        await asyncio.gather(*results, return_exceptions=not fail_fast)
        in_order = iter(cast("list[asyncio.Future[Reading]]", results))
        for name in list(rounds):
            advance(name, list(islice(in_order, len(rounds.pop(name)))))

    try:
        while waiting or rounds:
            await run_round()
    except HotseatError as error:
        if fail_fast:
            raise
        outcomes |= dict.fromkeys((*rounds, *waiting), error)
    return {name: outcomes[name] for name in questions}
