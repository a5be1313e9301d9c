"""Runs lasting jobs, a window at a time, and stores how each ended."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import count

from pydantic_core import to_json

from scheduler.aliases import Json, T
from scheduler.core.tasks import Priority
from scheduler.daemon.jobs import Job, JobKind
from scheduler.daemon.judgments.answering import Judgments, Verdicts
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.storage.jobstore import JobState, JobStore, Selection, Submission, WaitingJob
from scheduler.errors import Fault, HotseatError
from scheduler.retrying import NOT_THE_JOBS_FAULT, WORTH_ANOTHER_TRY, retry
from scheduler.units import MIB

log = logging.getLogger(__name__)

# For each priority. The close calls of a window share one load of the judge.
WINDOW_JOBS = 256
WINDOW_BYTES = 16 * MIB
TRIES = 3
RETRY_AFTER_S = 1

MakeReply = Callable[[JudgmentRequest, Job, Verdicts], Json]


class LastingJobs:
    """Takes judgments into the store, and runs those that wait there."""

    def __init__(self, store: JobStore, judgments: Judgments, make_reply: MakeReply) -> None:
        self._store, self._judgments, self._make_reply = store, judgments, make_reply
        self._running: dict[str, asyncio.Task[None]] = {}
        self._work_came = {priority: asyncio.Event() for priority in Priority}
        self._feeders: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._feeders = [asyncio.create_task(self._feed(priority)) for priority in Priority]

    async def add(self, batch: str, submissions: Sequence[Submission]) -> list[str]:
        job_ids = await self._store.add(batch, submissions)
        for event in self._work_came.values():
            event.set()
        return job_ids

    async def cancel(self, selection: Selection) -> int:
        return self._abandon(await self._store.end(selection, JobState.CANCELLED))

    async def delete(self, selection: Selection) -> int:
        return self._abandon(await self._store.delete(selection))

    async def stop(self) -> None:
        """Unfinished jobs stay in the store, and run after the next start."""
        tasks = [*self._feeders, *reversed(self._running.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _abandon(self, job_ids: list[str]) -> int:
        """For jobs that the store has already ended."""
        for job_id in reversed(job_ids):
            if running := self._running.get(job_id):
                running.cancel()
        return len(job_ids)

    async def _feed(self, priority: Priority) -> None:
        work_came = self._work_came[priority]
        earlier: list[str] = []
        while True:
            work_came.clear()
            window = await _persist(
                lambda: self._store.waiting(priority, WINDOW_JOBS, WINDOW_BYTES)
            )
            if not window:
                await work_came.wait()
                continue
            tasks = {job.id: asyncio.create_task(self._run(job, priority)) for job in window}
            self._running |= tasks
            await asyncio.wait(tasks.values())
            for job_id in tasks:
                self._running.pop(job_id, None)
            if [job.id for job in window] == earlier:  # a damaged index lists jobs that have ended
                await asyncio.sleep(5 * RETRY_AFTER_S)
            earlier = [job.id for job in window]

    async def _run(self, job: WaitingJob, priority: Priority) -> None:
        try:
            state, outcome = JobState.DONE, {"result": await self._try(job, priority)}
        except Exception as error:
            if not isinstance(error, HotseatError):
                log.error("job %s met a fault in hotseat: %s", job.id, type(error).__name__)
                error = HotseatError(Fault.INTERNAL, f"Unexpected {type(error).__name__}.")
            state = JobState.FAILED
            outcome = {"error": {"error_type": error.fault, "message": error.message}}
        await _persist(
            lambda: self._store.end(Selection(job.id), state, to_json(outcome, inf_nan_mode="null"))
        )

    async def _try(self, stored: WaitingJob, priority: Priority) -> Json:
        if not stored.is_intact:
            raise HotseatError(Fault.STORAGE, "Its request was damaged on disk. Submit it again.")
        request, failures = JudgmentRequest.model_validate_json(stored.request), count(1)

        async def attempt() -> Json:
            left_s = request.hotseat.deadline_s
            if left_s is not None and (left_s := stored.submitted_at_s + left_s - time.time()) <= 0:
                raise HotseatError(Fault.DEADLINE, "The deadline came before the job's turn.")
            options = request.hotseat.model_copy(
                update={"priority": priority, "deadline_s": left_s}
            )
            timed, size_bytes = request.model_copy(update={"hotseat": options}), len(stored.request)
            job, verdicts = await self._judgments.answer(
                timed, size_bytes, JobKind.LASTING, stored.id
            )
            return self._make_reply(request, job, verdicts)

        def may_pass(error: HotseatError) -> bool:
            is_counted = error.fault in WORTH_ANOTHER_TRY
            return next(failures) < TRIES if is_counted else error.fault in NOT_THE_JOBS_FAULT

        return await retry(attempt, may_pass, RETRY_AFTER_S)


async def _persist(attempt: Callable[[], Awaitable[T]]) -> T:
    """A locked or full disk may pass. The store reports it, and the job is safe there meanwhile."""
    return await retry(attempt, lambda error: True, 5 * RETRY_AFTER_S)
