"""Moves the jobs of one line from the store into the queue, and stores how each ended."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from scheduler.aliases import T
from scheduler.daemon.intake import Intake
from scheduler.daemon.judgments.lasting.attempts import TOO_LATE, Attempt, AttemptRunner, failure
from scheduler.daemon.judgments.lasting.outages import ModelHealth
from scheduler.daemon.storage.jobstore import JobStore
from scheduler.daemon.storage.jobtypes import JobLine, WaitingJob
from scheduler.errors import Fault, HotseatError
from scheduler.retrying import retry
from scheduler.units import MIB

# The close calls of a window share one load of the judge.
WINDOW_JOBS = 256
WINDOW_BYTES = 16 * MIB
ALL_WINDOWS_BYTES = 64 * MIB
# Enough to keep the model busy, and few enough that no later work is stuck behind them.
MOST_NOT_BEGUN = 4
CHECK_TIMES_EVERY_S = 0.25
RETRY_STORE_AFTER_S = 2


class Feeder:
    """Reads a window of jobs, and starts each as an earlier one begins to compute."""

    def __init__(
        self,
        line: JobLine,
        health: ModelHealth,
        store: JobStore,
        intake: Intake,
        runner: AttemptRunner,
        all_feeders: Iterable["Feeder"],
    ) -> None:
        self.line, self.health = line, health
        self._store, self._intake, self._runner = store, intake, runner
        self._all_feeders = all_feeders
        self.attempts: dict[str, Attempt] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._window: deque[WaitingJob] = deque()
        self._failed_tries: dict[str, int] = {}
        self._is_stale = True  # the store may have jobs that belong in the window
        self._woken = asyncio.Event()

    @property
    def kept_out_by(self) -> HotseatError | None:
        return next(filter(None, (one.kept_out_by for one in self.attempts.values())), None)

    def wake(self, *, read_again: bool = False) -> None:
        self._is_stale |= read_again
        self._woken.set()

    def forget(self, job_ids: set[str]) -> None:
        """For jobs that the store has ended. The newest go first, or the next would start."""
        self._window = deque(job for job in self._window if job.id not in job_ids)
        for job_id in reversed(self._tasks):
            if job_id in job_ids:
                self._tasks[job_id].cancel()
        for job_id in job_ids & self._failed_tries.keys():
            del self._failed_tries[job_id]
        self.wake()

    async def run(self) -> None:
        """Until the line is empty. If this is cancelled, unfinished jobs stay in the store."""
        try:
            while await self._advance():
                watches_time = self.line.has_deadlines or self.health.error
                with suppress(TimeoutError):
                    async with asyncio.timeout(CHECK_TIMES_EVERY_S if watches_time else None):
                        await self._woken.wait()
        finally:
            self.forget(set(self._tasks))
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _advance(self) -> bool:
        self._woken.clear()
        await self._end_hopeless_jobs()
        if self._is_stale or not (self._window or self._tasks):
            self._is_stale, begun = False, set(self._tasks)
            most_bytes = min(WINDOW_BYTES, ALL_WINDOWS_BYTES // len([*self._all_feeders]))
            jobs = await persist(lambda: self._store.waiting(self.line, WINDOW_JOBS, most_bytes))
            if not (jobs or begun or self._is_stale):
                return False
            self._window = deque(job for job in jobs if job.id not in begun)
        while self._window and self._may_start():
            self._start(self._window.popleft())
        return True

    async def _end_hopeless_jobs(self) -> None:
        """A job that is being attempted watches its own deadline."""
        line, at_s = self.line, time.time()
        if error := self.health.final_error:
            await persist(lambda: self._store.fail(line, failure(error), self._tasks))
        elif line.has_deadlines and any(
            (one.model, one.priority) == (line.model, line.priority)
            and (one.next_deadline_at_s or at_s) < at_s
            for one in self._store.backlogs
        ):
            late = HotseatError(Fault.DEADLINE, f"{TOO_LATE} {self.health.error or ''}".strip())
            await persist(lambda: self._store.fail(line, failure(late), self._tasks, at_s))

    def _may_start(self) -> bool:
        if self._tasks and any(feeder.kept_out_by for feeder in self._all_feeders):
            return False  # room that comes free is for the jobs that have been waiting for it
        not_begun = {job_id for job_id, one in self.attempts.items() if not one.has_computed}
        # A job whose reads were another's never computes them.
        not_begun -= {job.id for job in self._intake.jobs if job.usage.prompt_tokens}
        if self.health.error:
            return not not_begun and self.health.take_probe()
        return len(not_begun) < MOST_NOT_BEGUN

    def _start(self, job: WaitingJob) -> None:
        def finished(_: object) -> None:
            del self._tasks[job.id], self.attempts[job.id]
            for feeder in self._all_feeders:
                feeder.wake()

        attempt = Attempt(job, self.line.priority, self._failed_tries.pop(job.id, 0))
        self.attempts[job.id] = attempt
        self._tasks[job.id] = asyncio.create_task(self._carry_out(attempt))
        self._tasks[job.id].add_done_callback(finished)

    async def _carry_out(self, attempt: Attempt) -> None:
        job_id, ending = attempt.stored.id, await self._runner.run(attempt, self.health)
        if ending is None:
            self._failed_tries[job_id], self._is_stale = attempt.failed_tries, True
        elif not await persist(lambda: self._store.end(job_id, *ending)):
            await asyncio.sleep(RETRY_STORE_AFTER_S)  # a damaged index lists jobs that have ended


async def persist(attempt: Callable[[], Awaitable[T]]) -> T:
    """A locked or full disk may pass. The store reports it, and the job is safe there meanwhile."""
    return await retry(attempt, lambda error: True, RETRY_STORE_AFTER_S)
