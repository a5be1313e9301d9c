"""Takes jobs in, within the limits, and turns their work into tasks for the dispatcher."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import count

from scheduler.aliases import T
from scheduler.core.actions import Reason, Why
from scheduler.core.tasks import Priority, Task, Usage
from scheduler.daemon.catalog import ENGINE_RETRY_S, ModelRecord
from scheduler.daemon.clock import now_s
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.holdings import Holding, Holdings, Part
from scheduler.daemon.jobs import Job, JobKind, JobOptions, OpenTask, new_job_id
from scheduler.daemon.pacing import Pacer
from scheduler.daemon.refusals import refusal, stopping
from scheduler.daemon.sharing import SharedReads, share_key
from scheduler.daemon.sizes import check_length, held_by_work
from scheduler.daemon.storage.history import History
from scheduler.engines.work import (
    Generate,
    Outcome,
    Read,
    Relay,
    Step,
    Work,
)
from scheduler.errors import Fault, HotseatError
from scheduler.retrying import retry
from scheduler.settings import Settings

log = logging.getLogger(__name__)

# The reply has to be back by the deadline, so work ends a little before it.
REPLY_MARGIN_S = 0.1
SHUTDOWN_GRACE_S = 5
DRAIN_POLL_S = 0.05
SIGNAL_AFTER_DRAIN_S = 15
READERS_IN_DRAIN_S = 10
LASTING_SHARE = 0.5  # a lasting job can wait on disk, so those leave the rest of the queue free

_task_ids = count(1)


def make_task(
    job: Job, model: ModelRecord, work: Work, text: bytes, after: bytes | None = None
) -> Task:
    """`text` is the work's flat prompt, and `after` that of the task before it in its batch."""
    depth_share = work.depth_share if isinstance(work, Read) else 1
    most_output = (
        (work.max_tokens or model.driver.context) if isinstance(work, Generate | Relay) else 1
    )
    tokens = model.estimator.new_tokens(text, depth_share, after), most_output - 1
    return Task(next(_task_ids), job.id, model.name, job.priority, job.deadline_at_s, *tokens)


class Intake:
    """Opens and ends jobs, and submits their work."""

    def __init__(self, settings: Settings, dispatcher: Dispatcher, history: History) -> None:
        self._settings, self._dispatcher, self._history = settings, dispatcher, history
        self.jobs: set[Job] = set()
        self.on_job: Callable[[Job], None] = lambda job: None  # before it queues any work
        self._shared = SharedReads(dispatcher)
        self.holdings = Holdings()
        self._queued_questions = 0
        self._drains = 0  # restarts that are waiting for the open jobs
        self._closed = False

    @contextmanager
    def job(
        self,
        options: JobOptions,
        questions: int = 1,
        size_bytes: int = 0,
        kind: JobKind = JobKind.LIVE,
        job_id: str | None = None,
        holding: Holding | None = None,
    ) -> Iterator[Job]:
        """Tasks that are still open when the block ends are dropped.

        A job that comes with no request's `holding` gets its own, which starts at `size_bytes`.
        """
        share = LASTING_SHARE if kind is JobKind.LASTING else 1
        self._check_space(questions, share)
        with closing(Holding(self.holdings, share=share)) as own:
            own.reserve(Part.PARSED, 0 if holding else size_bytes)
            priority = options.priority or Priority.NORMAL
            job = Job(job_id or new_job_id(), kind, priority, now_s(), holding or own)
            with self._open(job, options, questions):
                yield job

    @contextmanager
    def _open(self, job: Job, options: JobOptions, questions: int) -> Iterator[None]:
        self.on_job(job)
        loop, timer, fault = asyncio.get_running_loop(), None, None
        if options.deadline_s:
            allowed_s = options.deadline_s - min(REPLY_MARGIN_S, options.deadline_s / 10)
            job.deadline_at_s = job.arrived_s + allowed_s
            timer = loop.call_later(allowed_s, self.drop_tasks, job, Reason.DEADLINE)
        self.jobs.add(job)
        self._queued_questions += questions
        try:
            yield
        except BaseException as error:
            fault = error.fault if isinstance(error, HotseatError) else Fault.CANCELLED
            raise
        finally:
            self.jobs.remove(job)
            self._queued_questions -= questions
            if timer:
                timer.cancel()
            self.drop_tasks(job)
            self._shared.job_ended(job.id, may_be_retried=fault is not None)
            times, ending = job.times(), fault or "done"
            self._history.event("ended", job.id, "", ending, priority=job.priority, **times)
            log.info(
                "job %s %s in %.3f s: queued_s=%.3f load_s=%.3f run_s=%.3f evaluated=%d reused=%d",
                *(job.id, ending, now_s() - job.arrived_s, *times.values()),
                *(job.usage.evaluated_tokens, job.usage.reused_tokens),
            )

    def submit(
        self,
        job: Job,
        model: ModelRecord,
        works: Sequence[Work],
        on_step: Callable[[Step], None] | None = None,
    ) -> list[asyncio.Future[Outcome]]:
        """Queues work for a model that has been prepared: all of it, or none."""
        return self._queue(list(self._tasks(job, model, works, on_step)))

    async def submit_paced(
        self, job: Job, model: ModelRecord, works: Sequence[Work]
    ) -> list[asyncio.Future[Outcome]]:
        """As `submit`, for so much work that other requests must be served meanwhile."""
        tasks, pacer = [], Pacer(job)
        for task in self._tasks(job, model, works, None):
            tasks.append(task)
            await pacer.give_way()
        return self._queue(tasks)

    def _tasks(
        self,
        job: Job,
        model: ModelRecord,
        works: Sequence[Work],
        on_step: Callable[[Step], None] | None,
    ) -> Iterator[OpenTask]:
        # A job that has been computed in part is not refused any more.
        take = job.holding.hold if job.models_run else job.holding.reserve
        take(Part.WORK, held_by_work(works))
        previous = None
        for work in works:
            model.driver.check(work)
            check_length(model, work, text := work.prompt.flat())
            task = make_task(job, model, work, text, previous)
            on_end = partial(self._task_ended, model, previous is None)
            yield OpenTask(task, job, work, on_end, on_step, share_key(model, work, text))
            previous = text

    def _queue(self, tasks: Sequence[OpenTask]) -> list[asyncio.Future[Outcome]]:
        self._check_open()
        self._dispatcher.submit([one for one in tasks if not self._shared.try_to_answer(one)])
        return [one.result for one in tasks]

    def drop_tasks(self, job: Job, reason: Reason = Reason.CANCELLED) -> None:
        for one in self._dispatcher.open_tasks(job):
            self._dispatcher.end_early(one, refusal(one.task.model, Why(reason)))

    async def retry_while_engine_away(self, job: Job, attempt: Callable[[], Awaitable[T]]) -> T:
        """Between tries, the job holds no place in the queue."""
        give_up_s = math.inf

        def can_wait(error: HotseatError) -> bool:
            nonlocal give_up_s
            if error.fault is not Fault.ENGINE_AWAY:
                return False
            if now_s() + ENGINE_RETRY_S > job.deadline_at_s:
                raise HotseatError(Fault.DEADLINE, f"The deadline came first. {error}")
            self.drop_tasks(job)
            give_up_s = min(give_up_s, now_s() + self._settings.engine_wait_s)
            return now_s() < give_up_s

        async def afresh() -> T:
            self._check_open()
            job.usage = Usage()
            return await attempt()

        return await retry(afresh, can_wait, ENGINE_RETRY_S)

    async def drain(self) -> int:
        """Refuses new jobs, waits for the live ones, and returns their number.

        Once all is computed, readers get a while to take the rest of their text.
        If this is cancelled, or the daemon is not stopped soon afterwards, jobs are taken again.
        """
        jobs, closed_for_s = {job for job in self.jobs if job.kind is JobKind.LIVE}, 0
        log.info("taking no new work, and finishing %d requests", len(jobs))
        self._drains += 1
        try:
            working_s = now_s()
            while (left := jobs & self.jobs) and now_s() < working_s + READERS_IN_DRAIN_S:
                await asyncio.sleep(DRAIN_POLL_S)
                if not all(map(self._waits_only_for_reader, left)):
                    working_s = now_s()
            closed_for_s = SIGNAL_AFTER_DRAIN_S
        finally:
            asyncio.get_running_loop().call_later(closed_for_s, self._end_drain)
        return len(jobs)

    async def close(self) -> None:
        """A job that is computing gets a moment to finish. The others end at once."""
        self._closed, dispatcher, spared = True, self._dispatcher, []
        computing = dispatcher.view.computing_jobs()
        for one in [one for job in self.jobs for one in dispatcher.open_tasks(job)]:
            if one.job.id in computing:
                spared.append(one)
            else:
                dispatcher.end_early(one, stopping())
        if spared:
            await asyncio.wait([one.result for one in spared], timeout=SHUTDOWN_GRACE_S)
        for one in spared:
            dispatcher.end_early(one, stopping())

    def _waits_only_for_reader(self, job: Job) -> bool:
        return job.holding.is_waiting and not self._dispatcher.open_tasks(job)

    def _end_drain(self) -> None:
        self._drains -= 1
        log.info("a restart was called off")

    def _check_open(self) -> None:
        if self._closed:
            raise stopping()

    def _check_space(self, questions: int, share: float) -> None:
        self._check_open()
        if self._drains:
            raise HotseatError(Fault.SHUTTING_DOWN, "The daemon is about to restart. Try again.")
        most = self._settings.limits.queue
        if questions > most:
            message = f"The request has {questions} questions, and `limits.queue` is {most}."
            raise HotseatError(Fault.TOO_LARGE, message)
        if self.jobs and self._queued_questions + questions > most * share:
            raise HotseatError(
                Fault.QUEUE_FULL,
                f"The queue is full: it holds {self._queued_questions} questions and generations "
                f"(`limits.queue` is {most}). Try again later.",
            )

    def _task_ended(
        self, model: ModelRecord, is_first: bool, ended: OpenTask, outcome: object
    ) -> None:
        if not isinstance(outcome, HotseatError):
            model.estimator.learn(ended.work.prompt.flat(), ended.usage.prompt_tokens, is_first)
        self._shared.task_ended(ended, outcome)
