"""Lets other requests be served during a long stretch of one request's own computing."""

import asyncio

from scheduler.daemon.clock import now_s
from scheduler.daemon.jobs import Job
from scheduler.errors import Fault, HotseatError

LONGEST_TURN_S = 0.01
# Another request needs many turns of the event loop, and a pause of 0 would give it only one.
PAUSE_S = 0.001


class Pacer:
    """Make one where such a stretch begins. A short stretch never pauses."""

    def __init__(self, job: Job) -> None:
        self._job, self._until_s = job, now_s() + LONGEST_TURN_S

    async def give_way(self) -> None:
        if now_s() < self._until_s:
            return
        await asyncio.sleep(PAUSE_S)
        self._until_s = now_s() + LONGEST_TURN_S
        if now_s() >= self._job.deadline_at_s:
            raise HotseatError(Fault.DEADLINE, "The deadline came before every prompt was ready.")
