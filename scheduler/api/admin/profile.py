"""Taking a profile, which loads and unloads every model."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.api.http import desk_of, reply, while_connected

PATH = "/hotseat/profile"


async def take_profile(request: Request) -> Response:
    async for _ in request.stream():  # a hang-up shows only once the body has been read
        pass
    profile = await while_connected(request, request.app.state.daemon.profiler.profile())
    file = None
    if profile.models:  # a run that measured nothing leaves the last profile alone
        file = str(await asyncio.to_thread(profile.write, desk_of(request).settings.state_dir))
    return reply(profile.model_dump() | {"file": file})


ROUTES = [Route(PATH, take_profile, methods=["POST"])]
