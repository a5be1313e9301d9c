"""Work that recurs, whatever the wall clock does."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

SAMPLE_EVERY_S = 0.5


class Every(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own trigger lists every run that a jump ahead has missed, on the loop."""

    def __init__(self, seconds: float) -> None:
        self.interval = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self.interval


class Chores:
    """APScheduler goes by the wall clock, so sampling, which guards memory, is kept out of it."""

    def __init__(self, sample: Callable[[], None]) -> None:
        self._sample = sample
        self._timer: asyncio.TimerHandle | None = None
        # With a grace time, one stall of the loop would drop a chore for good.
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})

    def add(self, chore: Callable[[], Awaitable[None]], every_s: float) -> None:
        """Its first run is at the start."""
        self._scheduler.add_job(chore, Every(every_s), next_run_time=datetime.now(UTC))

    def start(self) -> None:
        self._scheduler.start()
        self._tick()

    def pause(self) -> None:
        self._scheduler.pause()
        if self._timer:
            self._timer.cancel()

    def close(self) -> None:
        self._scheduler.shutdown(wait=False)

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(SAMPLE_EVERY_S, self._tick)
        self._sample()
        now = datetime.now(UTC)
        for job in self._scheduler.get_jobs():
            if job.next_run_time > now + job.trigger.interval:  # the clock has been set back
                job.modify(next_run_time=now)
