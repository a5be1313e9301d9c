"""Takes jobs in, and turns their work into tasks for the dispatcher."""

import asyncio
import difflib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count

from scheduler.core.actions import Reason, Why
from scheduler.core.routing import AUTO_NAMES
from scheduler.core.tasks import Priority, Task, Usage
from scheduler.daemon.clock import now_s
from scheduler.daemon.dispatcher import Dispatcher, described
from scheduler.daemon.estimates import Estimator
from scheduler.daemon.jobs import Job, Ticket, new_job_id
from scheduler.daemon.judgments.request import JobOptions
from scheduler.daemon.refusals import refusal
from scheduler.daemon.sharing import KEPT_FOR_RETRY_S, Shared, SharedReads, share_key
from scheduler.daemon.storage.history import History
from scheduler.daemon.storage.lessons import LessonStore
from scheduler.engines.protocol import Weights
from scheduler.engines.table import Fleet
from scheduler.engines.work import Embed, Generate, Outcome, Read, Reading, Step, Work
from scheduler.errors import Fault, HotseatError
from scheduler.settings import Settings
from scheduler.units import MIB, size

log = logging.getLogger(__name__)

MOST_QUEUED_BYTES = 256 * MIB
# No real text is this dense, so a longer prompt is refused without a load.
MOST_BYTES_PER_TOKEN = 32
# The reply has to be back by the deadline, so work ends a little before it.
REPLY_MARGIN_S = 0.1
SHUTDOWN_GRACE_S = 5

STOPPING = "The daemon is stopping."


class Desk:
    def __init__(
        self, settings: Settings, fleet: Fleet, dispatcher: Dispatcher, history: History
    ) -> None:
        self.settings = settings
        self.fleet = fleet
        self.engines = fleet.by_model
        self.dispatcher = dispatcher
        self.history = history
        self.lessons = LessonStore(settings.state_dir)
        self.on_job: Callable[[], None] = lambda: None  # for any job but an audit
        self.jobs: set[Job] = set()
        self.drains = 0  # restarts that are waiting for the jobs in hand
        self.weights: dict[str, Weights] = {}  # of each model that has been prepared
        self.errors: dict[str, HotseatError] = {}  # why a model could not be prepared
        self._estimators: dict[str, Estimator] = {}
        self._shared = SharedReads()
        self._task_ids = count(1)
        self._queued_questions = self._queued_bytes = 0
        self._closing = asyncio.get_running_loop().create_future()

    async def find(self, name: str, context: int = 0) -> str:
        """The model that a request goes to first."""
        if name in AUTO_NAMES and (first := self.settings.generator or self.settings.judge):
            return first
        await self.fleet.discover(name, context)
        if found := self.fleet.find(name):
            return found
        listed = self.settings.models
        known = difflib.get_close_matches(name[:200], listed, len(listed) or 1, 0)
        problem = f"There is no model called {name[:200]!r}."
        if name in AUTO_NAMES:
            problem = "`auto` needs a `generator` or a `judge` in the settings."
        elif self.fleet.ollama:
            problem = f"There is no model called {name[:200]!r}, here or in Ollama."
        raise HotseatError(
            Fault.UNKNOWN_MODEL, f"{problem} The settings name: {', '.join(known) or 'no models'}."
        )

    @contextmanager
    def job(
        self,
        timing: JobOptions,
        *,
        questions: int,
        size_bytes: int,
        job_id: str | None = None,
        is_audit: bool = False,
    ) -> Iterator[Job]:
        """Whatever is still open when the block ends is dropped.

        A lasting job brings its own id. It can wait on disk, so it leaves half of the queue free.
        """
        self._check_space(questions, size_bytes, share=0.5 if job_id else 1)
        job = Job(job_id or new_job_id(), timing.priority or Priority.NORMAL, now_s(), is_audit)
        job.lasting = job_id is not None
        if not is_audit:
            self.on_job()
        loop, timer, fault = asyncio.get_running_loop(), None, None
        if timing.deadline_s:
            allowed_s = timing.deadline_s - min(REPLY_MARGIN_S, timing.deadline_s / 10)
            job.deadline_at_s = job.arrived_s + allowed_s
            timer = loop.call_later(allowed_s, self._expire, job)
        self.jobs.add(job)
        self._queued_questions += questions
        self._queued_bytes += size_bytes
        try:
            yield job
        except BaseException as error:
            fault = error.fault if isinstance(error, HotseatError) else Fault.CANCELLED
            raise
        finally:
            self.jobs.remove(job)
            self._queued_questions -= questions
            self._queued_bytes -= size_bytes
            if timer:
                timer.cancel()
            self.drop_open(job)
            if fault:
                loop.call_later(KEPT_FOR_RETRY_S, self._shared.forget, job.id)
            else:
                self._shared.forget(job.id)
            self.history.job_ended(job, fault)
            log.info(
                "job %s %s in %.3f s: queued_s=%.3f load_s=%.3f run_s=%.3f evaluated=%d reused=%d",
                *(job.id, fault or "done", now_s() - job.arrived_s),
                *(job.queued_s, job.load_s, job.run_s),
                *(job.usage.evaluated_tokens, job.usage.reused_tokens),
            )

    def drop_open(self, job: Job) -> None:
        # The newest go first: dropping the oldest would give the seat to the next of them.
        for ticket in reversed(list(job.tickets.values())):
            ticket.result.cancel()
            self.dispatcher.withdraw(ticket)

    async def prepare(self, model: str, until_s: float = math.inf) -> None:
        """Makes the model known to the core. A download may take long, but holds no seat."""
        preparing = asyncio.ensure_future(self.engines[model].prepare())
        try:
            await asyncio.wait(
                [preparing, self._closing],
                timeout=None if until_s == math.inf else until_s - now_s(),
                return_when=asyncio.FIRST_COMPLETED,
            )
            self.check_open()
            if not preparing.done():
                raise refusal(model, Why(Reason.DEADLINE))
        finally:
            preparing.cancel()
        try:
            weights = preparing.result()
        except HotseatError as error:
            self.errors[model] = error
            raise
        self.errors.pop(model, None)
        if self.weights.get(model) != weights:
            self.weights[model], engine = weights, self.engines[model]
            self._estimators[model] = Estimator(engine.traits.prompts_kept)
            costs = self.history.costs(model, weights.identity)
            self.dispatcher.describe(described(model, engine, weights, costs))

    def sketch(self, job: Job, model: str, read: Read) -> Task:
        """The task that this read would be, to ask the core about."""
        tokens = self._estimators[model].new_tokens(read.prompt.flat(), read.depth_share)
        return Task(0, job.id, model, job.priority, job.deadline_at_s, tokens)

    def submit(
        self,
        job: Job,
        model: str,
        works: Sequence[Work],
        on_step: Callable[[Step], None] | None = None,
    ) -> list[asyncio.Future[Outcome]]:
        """Queues work for a model that has been prepared."""
        self.check_open()
        tickets, previous = [], None
        for work in works:
            self.engines[model].check(work)
            text = work.prompt.flat()
            tickets.append(self._ticket(job, model, work, text, previous))
            previous = text
        for ticket in tickets:
            ticket.on_step = on_step
            if ticket.share_key and (shared := self._shared.find(ticket.share_key)):
                self._give(ticket, shared)
            else:
                self._open(ticket)
        for ticket in tickets:
            if not ticket.result.done():
                self.dispatcher.submit(ticket)
        return [ticket.result for ticket in tickets]

    async def close(self) -> None:
        """The job that is computing gets a moment to finish. The others end at once."""
        self._closing.set_result(None)
        running = self.dispatcher.seat.running
        spared = running and running.entry.task.job
        self._end_jobs([job for job in self.jobs if job.id != spared])
        if results := [ticket.result for job in self.jobs for ticket in job.tickets.values()]:
            await asyncio.wait(results, timeout=SHUTDOWN_GRACE_S)
        self._end_jobs(list(self.jobs))

    def _end_jobs(self, jobs: list[Job]) -> None:
        for job in jobs:
            for ticket in job.tickets.values():
                ticket.settle(HotseatError(Fault.SHUTTING_DOWN, STOPPING))

    def check_open(self) -> None:
        if self._closing.done():
            raise HotseatError(Fault.SHUTTING_DOWN, STOPPING)

    def _check_space(self, questions: int, size_bytes: int, share: float) -> None:
        self.check_open()
        if self.drains:
            raise HotseatError(Fault.SHUTTING_DOWN, "The daemon is about to restart. Try again.")
        most = self.settings.limits.queue
        if questions > most:
            message = f"The request has {questions} questions, and `limits.queue` is {most}."
            raise HotseatError(Fault.TOO_LARGE, message)
        if self.jobs and (
            self._queued_questions + questions > most * share
            or self._queued_bytes + size_bytes > MOST_QUEUED_BYTES * share
        ):
            raise HotseatError(
                Fault.QUEUE_FULL,
                f"The queue is full: it holds {self._queued_questions} questions and generations "
                f"(`limits.queue` is {most}) in {size(self._queued_bytes)} (at most "
                f"{size(MOST_QUEUED_BYTES)}). Try again later.",
            )

    def _ticket(
        self, job: Job, model: str, work: Work, text: bytes, previous: bytes | None
    ) -> Ticket:
        context = self.engines[model].settings.context
        if not isinstance(work, Embed) and len(text) > context * MOST_BYTES_PER_TOKEN:
            raise HotseatError(
                Fault.PROMPT_TOO_LONG,
                f"The prompt has {len(text)} bytes, far more than the {context} tokens that the "
                "model's context holds. Nothing was cut: shorten it, or raise `context`.",
            )
        most_tokens = (work.max_tokens or context) if isinstance(work, Generate) else 0
        depth_share = work.depth_share if isinstance(work, Read) else 1
        task = Task(
            next(self._task_ids),
            job.id,
            model,
            job.priority,
            job.deadline_at_s,
            prompt_tokens=self._estimators[model].new_tokens(text, depth_share, previous),
            output_tokens=0
            if most_tokens == 1
            else most_tokens,  # one token costs what a read does
        )
        ticket = Ticket(task, job, work, asyncio.get_running_loop().create_future(), now_s())
        if isinstance(work, Read):
            ticket.share_key = share_key(self.weights[model].identity, model, work, text)
        ticket.first_of_batch = previous is None
        return ticket

    def _open(self, ticket: Ticket) -> None:
        ticket.job.tickets[ticket.task.id] = ticket
        ticket.job.unstarted[ticket.task.model] += 1
        if ticket.share_key:
            self._shared.wait(ticket.share_key, ticket)
        ticket.result.add_done_callback(partial(self._closed, ticket))

    def _closed(self, ticket: Ticket, result: asyncio.Future[Outcome]) -> None:
        job, model, tokens = ticket.job, ticket.task.model, ticket.usage.prompt_tokens
        del job.tickets[ticket.task.id]
        job.unstarted[model] -= not ticket.started
        if ticket.share_key:
            self._shared.leave(ticket.share_key, ticket)
        if result.cancelled() or result.exception() or not ticket.started:
            return
        text = ticket.work.prompt.flat()
        self._estimators[model].learn(text, tokens, first_of_job=ticket.first_of_batch)
        if ticket.share_key and isinstance(reading := result.result(), Reading):
            shared = Shared(reading, tokens)
            for twin in self._shared.publish(ticket.share_key, job.id, shared):
                self._give(twin, shared)
                self.dispatcher.withdraw(twin)

    @staticmethod
    def _give(ticket: Ticket, shared: Shared) -> None:
        if not ticket.started:
            ticket.job.usage += Usage(reused_tokens=shared.prompt_tokens)
        ticket.settle(shared.reading)

    def _expire(self, job: Job) -> None:
        for ticket in job.tickets.values():
            ticket.settle(refusal(ticket.task.model, Why(Reason.DEADLINE)))
        self.drop_open(job)
