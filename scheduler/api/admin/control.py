"""Routes that take over the daemon for a while. Each is called off if its caller hangs up."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.api.http import daemon_of, discard_body, reply, while_connected

PROFILE_PATH, DRAIN_PATH = "/hotseat/profile", "/hotseat/drain"


async def take_profile(request: Request) -> Response:
    await discard_body(request)
    daemon, file = daemon_of(request), None
    profile = await while_connected(request, daemon.profiler.profile())
    if profile.models:  # a run that measured nothing leaves the last profile alone
        file = str(await asyncio.to_thread(profile.write, daemon.settings.state_dir))
    return reply(profile.model_dump() | {"file": file})


async def drain(request: Request) -> Response:
    await discard_body(request)
    return reply({"finished": await while_connected(request, daemon_of(request).intake.drain())})


ROUTES = [
    Route(PROFILE_PATH, take_profile, methods=["POST"]),
    Route(DRAIN_PATH, drain, methods=["POST"]),
]
