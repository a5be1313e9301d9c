"""Lets the requests in hand finish before a restart."""

import asyncio
import logging

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.api.http import desk_of, reply, while_connected
from scheduler.daemon.intake import Desk

log = logging.getLogger(__name__)

PATH = "/hotseat/drain"
POLL_S = 0.05
SIGNAL_WITHIN_S = 15


async def post_drain(request: Request) -> Response:
    """If the caller hangs up, or no signal follows the reply, the daemon takes work again."""
    async for _ in request.stream():
        pass
    desk, closed_for_s = desk_of(request), 0
    desk.drains += 1
    try:
        finished = await while_connected(request, _finish(desk))
        closed_for_s = SIGNAL_WITHIN_S
    finally:
        asyncio.get_running_loop().call_later(closed_for_s, _reopen, desk)
    return reply({"finished": finished})


async def _finish(desk: Desk) -> int:
    """Lasting jobs are not waited for: they resume after the start."""
    jobs = {job for job in desk.jobs if not (job.lasting or job.is_audit)}
    log.info("taking no new work, and finishing %d requests", len(jobs))
    while jobs & desk.jobs:
        await asyncio.sleep(POLL_S)
    return len(jobs)


def _reopen(desk: Desk) -> None:
    desk.drains -= 1
    log.info("a restart was called off")


ROUTES = [Route(PATH, post_drain, methods=["POST"])]
