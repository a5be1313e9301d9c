"""Prometheus's text format."""

from prometheus_client import disable_created_metrics
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

disable_created_metrics()  # type: ignore[no-untyped-call]


async def get_metrics(request: Request) -> Response:
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(request.app.state.daemon.metrics.registry), media_type=content_type)


ROUTES = [Route("/metrics", get_metrics)]
