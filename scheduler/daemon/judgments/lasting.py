"""Feeds stored jobs to the desk, a window at a time, and stores how each ended."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from pydantic_core import to_json

from scheduler.aliases import Json
from scheduler.core.tasks import Priority
from scheduler.daemon.judgments.request import JudgmentRequest
from scheduler.daemon.storage.jobstore import JobState, JobStore, Selection, WaitingJob
from scheduler.errors import Fault, HotseatError
from scheduler.units import MIB

log = logging.getLogger(__name__)

# For each priority. The close calls of a window share one load of the judge.
WINDOW_JOBS = 256
WINDOW_BYTES = 16 * MIB
TRIES = 3
RETRY_AFTER_S = 1
WORTH_ANOTHER_TRY = (Fault.WORKER_DIED, Fault.STALLED)
NOT_THE_JOBS_FAULT = (Fault.QUEUE_FULL, Fault.SHUTTING_DOWN, Fault.ENGINE_AWAY)

T = TypeVar("T")
Answerer = Callable[[JudgmentRequest, int, str], Awaitable[Json]]
"""Takes a request, its size in bytes and the job's id, and returns the reply."""


class LastingJobs:
    def __init__(self, store: JobStore, answer: Answerer) -> None:
        self.store = store
        self._answer = answer
        self._running: dict[str, asyncio.Task[None]] = {}
        self._work_came = {priority: asyncio.Event() for priority in Priority}
        self._feeders: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._feeders = [asyncio.create_task(self._feed(priority)) for priority in Priority]

    def wake(self) -> None:
        for event in self._work_came.values():
            event.set()

    def abandon(self, job_ids: list[str]) -> None:
        """For jobs that the store has already ended."""
        for job_id in reversed(job_ids):
            if running := self._running.get(job_id):
                running.cancel()

    async def stop(self) -> None:
        """Unfinished jobs stay in the store, and run after the next start."""
        tasks = [*self._feeders, *reversed(self._running.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _feed(self, priority: Priority) -> None:
        work_came = self._work_came[priority]
        earlier: list[str] = []
        while True:
            work_came.clear()
            window = await _persist(lambda: self.store.waiting(priority, WINDOW_JOBS, WINDOW_BYTES))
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
            lambda: self.store.end(Selection(job.id), state, to_json(outcome, inf_nan_mode="null"))
        )

    async def _try(self, job: WaitingJob, priority: Priority) -> Json:
        if not job.is_intact:
            raise HotseatError(Fault.STORAGE, "Its request was damaged on disk. Submit it again.")
        request, failures = JudgmentRequest.model_validate_json(job.request), 0
        while True:
            left_s = request.hotseat.deadline_s
            if left_s is not None and (left_s := job.submitted_at_s + left_s - time.time()) <= 0:
                raise HotseatError(Fault.DEADLINE, "The deadline came before the job's turn.")
            options = request.hotseat.model_copy(
                update={"priority": priority, "deadline_s": left_s}
            )
            try:
                timed = request.model_copy(update={"hotseat": options})
                return await self._answer(timed, len(job.request), job.id)
            except HotseatError as error:
                failures += error.fault not in NOT_THE_JOBS_FAULT
                if error.fault not in WORTH_ANOTHER_TRY + NOT_THE_JOBS_FAULT or failures >= TRIES:
                    raise
            await asyncio.sleep(RETRY_AFTER_S)


async def _persist(attempt: Callable[[], Awaitable[T]]) -> T:
    """A locked or full disk may pass, and the job is safe in the store meanwhile."""
    while True:
        with suppress(HotseatError):  # the store reports it
            return await attempt()
        await asyncio.sleep(5 * RETRY_AFTER_S)
