"""Takes lasting jobs in, and keeps a feeder for each line that has some."""

import asyncio
import time
from collections.abc import Sequence
from itertools import product

from scheduler.aliases import Json
from scheduler.daemon.judgments.answering import Judgments
from scheduler.daemon.judgments.lasting.attempts import AttemptRunner, MakeReply
from scheduler.daemon.judgments.lasting.feeder import Feeder, persist
from scheduler.daemon.judgments.lasting.outages import ModelHealth
from scheduler.daemon.storage.jobstore import JobStore
from scheduler.daemon.storage.jobtypes import JobLine, Selection, Submission


class LastingJobs:
    """Takes judgments into the store, and runs those that wait there."""

    def __init__(
        self, store: JobStore, judgments: Judgments, make_reply: MakeReply, wait_for_model_s: float
    ) -> None:
        self._store, self._wait_for_model_s = store, wait_for_model_s
        self._catalog, self._intake = judgments.catalog, judgments.intake
        self._seat, self._runner = judgments.dispatcher.view, AttemptRunner(judgments, make_reply)
        self._feeders: dict[JobLine, Feeder] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopped = False
        store.on_withdrawn = self._forget

    def start(self) -> None:
        async def resume() -> None:
            await persist(self._store.refresh)
            self._feed_every_line()

        self._tasks.add(asyncio.create_task(resume()))

    async def add(self, batch: str, submissions: Sequence[Submission]) -> list[str]:
        job_ids = await self._store.add(batch, submissions)
        self._feed_every_line()
        return job_ids

    async def retry(self, selection: Selection) -> tuple[int, int]:
        counts = await self._store.retry(selection)
        self._feed_every_line()
        return counts

    async def stop(self) -> None:
        """Unfinished jobs stay in the store, and run after the next start."""
        self._is_stopped = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def observe(self, kind: str, model: str, *_: object) -> None:
        """Takes the history's events."""
        if not self._feeders:
            return
        if kind == "load" and (health := self._health_of(model)):
            health.load_began()
        elif kind == "loaded" and (health := self._health_of(model)):
            health.load_worked()
        elif kind in ("arrived", "start"):
            computing = self._seat.computing_jobs()
            for feeder in self._feeders.values():
                for job_id in computing & feeder.attempts.keys():
                    feeder.attempts[job_id].has_computed = True
                feeder.wake()

    def status(self) -> list[Json]:
        rows: dict[tuple[str, int], Json] = {}
        for backlog in self._store.backlogs:
            model, priority = self._first_model(backlog.model), backlog.priority
            empty = {"model": model, "priority": priority, "waiting": 0, "oldest_wait_s": 0}
            row = rows.setdefault((model, priority.rank), empty | {"delayed_by": None})
            row["waiting"] += backlog.waiting
            row["oldest_wait_s"] = max(row["oldest_wait_s"], time.time() - backlog.oldest_at_s)
        for line, feeder in self._feeders.items():
            found = rows.get((self._first_model(line.model), line.priority.rank))
            record = self._catalog.known(line.model)
            error = feeder.health.error or feeder.kept_out_by or (record and record.error)
            if found and error:
                found["delayed_by"] = {"error_type": error.fault, "message": error.message}
        return [rows[key] for key in sorted(rows)]

    def _feed_every_line(self) -> None:
        if self._is_stopped:
            return
        for one in self._feeders.values():
            if one.health.final_error:  # new jobs get a wait of their own
                one.health.reset()
        for backlog, has_deadlines in product(self._store.backlogs, (True, False)):
            line = JobLine(backlog.model, backlog.priority, has_deadlines)
            if feeder := self._feeders.get(line):
                feeder.wake(read_again=True)
            elif not has_deadlines or backlog.next_deadline_at_s:
                self._start_feeder(line)

    def _start_feeder(self, line: JobLine) -> None:
        async def feed() -> None:
            try:
                await feeder.run()
            finally:
                del self._feeders[line]

        model = self._first_model(line.model)
        health = self._health_of(model) or ModelHealth(model, self._wait_for_model_s)
        parts = self._store, self._intake, self._runner
        feeder = self._feeders[line] = Feeder(line, health, *parts, self._feeders.values())
        self._tasks.add(task := asyncio.create_task(feed()))
        task.add_done_callback(self._tasks.discard)

    def _health_of(self, model: str) -> ModelHealth | None:
        """It is known for as long as the model has waiting jobs."""
        feeders = self._feeders.items()
        own = (one.health for line, one in feeders if self._first_model(line.model) == model)
        return next(own, None)

    def _first_model(self, asked_for: str) -> str:
        return record.name if (record := self._catalog.known(asked_for)) else asked_for

    def _forget(self, job_ids: list[str]) -> None:
        for feeder in self._feeders.values():
            feeder.forget(set(job_ids))
