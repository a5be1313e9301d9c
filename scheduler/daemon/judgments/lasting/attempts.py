"""One attempt at a lasting job, and whose fault it is if that fails."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from pydantic_core import to_json

from scheduler.aliases import Json
from scheduler.core.actions import Reason
from scheduler.core.tasks import Priority
from scheduler.daemon.clock import now_s
from scheduler.daemon.jobs import Job, JobKind
from scheduler.daemon.judgments.answering import Judgments, Verdict, Verdicts
from scheduler.daemon.judgments.lasting.outages import PROBE_EVERY_S, ModelHealth
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.storage.jobtypes import JobState, WaitingJob
from scheduler.errors import Fault, HotseatError
from scheduler.retrying import retry

log = logging.getLogger(__name__)

TRIES = 3
RETRY_AFTER_S = 1
ASK_FOR_ROOM_EVERY_S = 0.25
JUDGE_WAIT_S = 60
NOT_LET_IN = (Fault.QUEUE_FULL, Fault.SHUTTING_DOWN)
THE_MODELS_FAULT = (
    *(Fault.BAD_MODEL_FILE, Fault.UNKNOWN_MODEL),
    *(Fault.ENGINE_AWAY, Fault.OWN_UPSTREAM),
)
# The job's own, and one of its tries, if it had begun to compute. Before that, the model's.
EITHERS_FAULT = (Fault.WORKER_DIED, Fault.STALLED, Fault.ENGINE_ERROR, Fault.NO_ROOM)
JUDGE_IS_OUT = (Reason.JUDGE_FAILED, Reason.JUDGE_NOT_LOADING)
TOO_LATE = "The deadline came before the job's turn."

MakeReply = Callable[[JudgmentRequest, Job, Verdicts], Json]
Ending = tuple[JobState, bytes]


@dataclass(eq=False)
class Attempt:
    """A job that has been taken from the store."""

    stored: WaitingJob
    priority: Priority
    failed_tries: int
    has_computed: bool = False
    kept_out_by: HotseatError | None = None  # while the queue does not take it


def failure(error: HotseatError) -> bytes:
    return to_json({"error": {"error_type": error.fault, "message": error.message}})


class AttemptRunner:
    """Has stored requests answered."""

    def __init__(self, judgments: Judgments, make_reply: MakeReply) -> None:
        self._judgments, self._catalog, self._make_reply = judgments, judgments.catalog, make_reply
        self._probing_judge = asyncio.Lock()

    async def run(self, attempt: Attempt, health: ModelHealth) -> Ending | None:
        """None if the job is to wait for another attempt."""
        try:
            result = await self._result(attempt, health)
        except HotseatError as error:
            return await self._after_error(attempt, health, error)
        except Exception as error:
            log.error("job %s met a fault in hotseat: %s", attempt.stored.id, type(error).__name__)
            unexpected = HotseatError(Fault.INTERNAL, f"Unexpected {type(error).__name__}.")
            return JobState.FAILED, failure(unexpected)
        if result is None:
            attempt.failed_tries += 1
            return None
        return JobState.DONE, to_json({"result": result}, inf_nan_mode="null")

    async def _after_error(
        self, attempt: Attempt, health: ModelHealth, error: HotseatError
    ) -> Ending | None:
        is_eithers = error.fault in EITHERS_FAULT
        if error.fault in THE_MODELS_FAULT or (is_eithers and not attempt.has_computed):
            health.failed(error)
            return None
        attempt.failed_tries += 1
        if is_eithers and attempt.failed_tries < TRIES:
            await asyncio.sleep(RETRY_AFTER_S)
            return None
        if error.fault is not Fault.DEADLINE:  # it got far enough to fail by itself
            health.reset()
        return JobState.FAILED, failure(error)

    async def _result(self, attempt: Attempt, health: ModelHealth) -> Json | None:
        """None if the judge deserves another chance."""
        if not attempt.stored.is_intact:
            raise HotseatError(Fault.STORAGE, "Its request was damaged on disk. Submit it again.")
        request = JudgmentRequest.model_validate_json(attempt.stored.request)

        def is_kept_out(error: HotseatError) -> bool:
            attempt.kept_out_by = error if error.fault in NOT_LET_IN else None
            return error.fault in NOT_LET_IN

        job, verdicts = await retry(
            lambda: self._answer(attempt, request), is_kept_out, ASK_FOR_ROOM_EVERY_S
        )
        health.reset()
        unjudged = [one for one in verdicts.values() if one.route.why.reason in JUDGE_IS_OUT]
        can_wait = unjudged and request.hotseat.deadline_s is None
        if can_wait and await self._gets_another_chance(unjudged[0], attempt.failed_tries):
            return None
        return self._make_reply(request, job, verdicts)

    async def _answer(self, attempt: Attempt, request: JudgmentRequest) -> tuple[Job, Verdicts]:
        stored, deadline_s = attempt.stored, request.hotseat.deadline_s

        def left_s() -> float:
            left_s = stored.submitted_at_s + (deadline_s or math.inf) - time.time()
            if left_s <= 0:
                raise HotseatError(Fault.DEADLINE, TOO_LATE)
            return left_s

        # Before the job takes a place in the queue, where it would wait for an absent engine.
        until_s = now_s() + left_s()
        await self._catalog.prepare(await self._catalog.find(request.model), until_s)
        timing = {"priority": attempt.priority, "deadline_s": deadline_s and left_s()}
        timed = request.model_copy(update={"hotseat": request.hotseat.model_copy(update=timing)})
        attempt.kept_out_by = None
        return await self._judgments.answer(timed, len(stored.request), JobKind.LASTING, stored.id)

    async def _gets_another_chance(self, unjudged: Verdict, failed_tries: int) -> bool:
        """Waits for a judge that has only just gone. After that, close calls do without it."""
        judge, why = unjudged.asked.judge.record, unjudged.route.why
        if why.reason is Reason.JUDGE_NOT_LOADING:
            if is_first_failure := why.numbers["failures"] == 1:
                await asyncio.sleep(why.numbers["retry_in_s"])
            return is_first_failure
        most_tries = TRIES if judge.error else 1
        async with self._probing_judge:
            while judge.error and now_s() < judge.failed_at_s + JUDGE_WAIT_S:
                await asyncio.sleep(PROBE_EVERY_S)
                await self._catalog.recheck_failed()
        return judge.facts is not None and not judge.error and failed_tries < most_tries
