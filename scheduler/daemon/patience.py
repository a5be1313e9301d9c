"""Lets a job wait, holding no seat, for an Ollama that is restarting."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from scheduler.core.tasks import Usage
from scheduler.daemon.clock import now_s
from scheduler.daemon.intake import Desk
from scheduler.daemon.jobs import Job
from scheduler.errors import Fault, HotseatError

RETRY_EVERY_S = 0.5
T = TypeVar("T")


class Patience:
    def __init__(self, desk: Desk, job: Job) -> None:
        self._desk, self._job = desk, job
        self._until_s = math.inf

    async def wait_out(self, error: HotseatError) -> None:
        """Returns when the work may be tried again, and otherwise raises the error."""
        ollama, job = self._desk.settings.ollama, self._job
        if error.fault is not Fault.ENGINE_AWAY or ollama is None:
            raise error
        self._until_s = min(self._until_s, now_s() + ollama.wait)
        if now_s() + RETRY_EVERY_S > job.deadline_at_s:
            raise HotseatError(Fault.DEADLINE, f"The deadline came first. {error}")
        if now_s() > self._until_s:
            raise error
        self._desk.drop_open(job)
        await asyncio.sleep(RETRY_EVERY_S)
        self._desk.check_open()
        job.usage = Usage()

    async def through(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except HotseatError as error:
                await self.wait_out(error)
