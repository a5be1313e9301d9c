"""Runs a generation or an embedding, and streams its steps."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace

from scheduler.daemon.intake import Desk
from scheduler.daemon.jobs import Job
from scheduler.daemon.patience import Patience
from scheduler.engines.work import Generate, Outcome, Step, Work
from scheduler.errors import HotseatError


class Generation:
    outcome: Outcome

    def __init__(self, desk: Desk, job: Job, model: str, work: Work, context: int = 0) -> None:
        """`context` is what the caller asks of a model that the settings do not list."""
        self.job, self.asked_for, self.model = job, model, model
        self._desk, self._work, self._context = desk, work, context
        self._patience = Patience(desk, job)

    async def whole(self) -> list[Step]:
        if isinstance(self._work, Generate):
            self._work = replace(self._work, is_streamed=False)

        async def attempt() -> list[Step]:
            return [step async for step in self._attempt()]

        return await self._patience.through(attempt)

    async def steps(self) -> AsyncGenerator[Step]:
        """Text that has been sent cannot be taken back, so from then on a failure is final."""
        begun = False
        while True:
            try:
                async for step in self._attempt():
                    begun = True
                    yield step
                return
            except HotseatError as error:
                if begun:
                    raise
                await self._patience.wait_out(error)

    async def _attempt(self) -> AsyncGenerator[Step]:
        """Steps wait here for a slow reader, so that it never holds the seat."""
        desk = self._desk
        self.model = await desk.find(self.asked_for, self._context)
        await desk.prepare(self.model, self.job.deadline_at_s)
        steps: asyncio.Queue[Step | None] = asyncio.Queue()
        [result] = desk.submit(self.job, self.model, [self._work], steps.put_nowait)
        result.add_done_callback(lambda _: steps.put_nowait(None))
        while step := await steps.get():
            if step.text or step.odds or step.thinking or step.chunk:
                yield step
        self.outcome = result.result()
