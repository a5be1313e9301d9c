"""What the daemon is doing, and what it did."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.api.http import desk_of, reply
from scheduler.daemon.observe.status import status


async def get_status(request: Request) -> Response:
    daemon = request.app.state.daemon
    others = {"audits": daemon.auditor.status(), "jobs_error": daemon.store.error}
    return reply(status(desk_of(request)) | others)


async def get_trail(request: Request) -> Response:
    daemon = request.app.state.daemon
    await daemon.flush()
    return reply(await daemon.history.trail(request.path_params["id"]))


async def flush_history(request: Request) -> Response:
    daemon = request.app.state.daemon
    await daemon.flush()
    return reply({"history_error": daemon.history.error})


ROUTES = [
    Route("/hotseat/status", get_status),
    Route("/hotseat/jobs/{id}/history", get_trail),
    Route("/hotseat/history/flush", flush_history, methods=["POST"]),
]
