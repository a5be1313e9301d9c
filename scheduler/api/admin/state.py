"""What the daemon is doing, and what it did."""

from prometheus_client import disable_created_metrics
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.api.http import daemon_of, reply

disable_created_metrics()  # type: ignore[no-untyped-call]


async def get_status(request: Request) -> Response:
    daemon = daemon_of(request)
    await daemon.catalog.recheck_failed()
    status = daemon.status()
    if request.client:  # on the port, which every local user can reach
        status["stale_lessons"] = []
    return reply(status)


async def get_metrics(request: Request) -> Response:
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(daemon_of(request).metrics.registry), media_type=content_type)


async def get_trail(request: Request) -> Response:
    daemon = daemon_of(request)
    await daemon.flush()
    return reply(await daemon.history.trail(request.path_params["id"]))


async def flush_history(request: Request) -> Response:
    daemon = daemon_of(request)
    await daemon.flush()
    return reply({"history_error": daemon.history.error})


ROUTES = [
    Route("/hotseat/status", get_status),
    Route("/metrics", get_metrics),
    Route("/hotseat/jobs/{id}/history", get_trail),
    Route("/hotseat/history/flush", flush_history, methods=["POST"]),
]
