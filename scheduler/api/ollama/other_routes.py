"""Every route that hotseat does not translate, those that Ollama has yet to add among them."""

import re

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from scheduler.api.http import daemon_of
from scheduler.api.relay.request import head_of
from scheduler.api.relay.sending import (
    own_model,
    pass_on,
    pass_whole,
    read_request,
    relay,
    relayed_or,
)
from scheduler.engines.protocol import JUDGMENTS_PATH
from scheduler.errors import Fault, HotseatError

# These name a model and do not load it. Each has the keys of the one that it replaces or deletes.
MANAGING = {
    "/api/pull": ("model", "name"),
    "/api/create": ("model", "name"),
    "/api/delete": ("model", "name"),
    "/api/copy": ("destination",),
    "/api/push": (),
}
BLOB = re.compile(r"/api/blobs/[^/]+")


def takes(request: Request) -> bool:
    is_ours = request.scope["path"].startswith(("/hotseat/", "/metrics", JUDGMENTS_PATH))
    return daemon_of(request).engines.ollama is not None and not is_ours


async def handle_unknown(request: Request) -> Response:
    """A request that names a model may load it, and so waits for its turn."""
    ollama, path = daemon_of(request).engines.ollama, request.scope["path"]
    if ollama is None or not takes(request):
        raise HTTPException(404)
    if BLOB.fullmatch(path) and request.method == "POST":
        return await pass_on(request, head_of(request, same_length=True), request.stream())
    asked = await read_request(request)
    if path in MANAGING:
        return await pass_whole(request, asked, asked.text(*MANAGING[path]))
    if (name := asked.text("model")) is None or not await ollama.has_route(request.method, path):
        return await pass_whole(request, asked)
    if own_model(request, name):
        return await _refuse(request)
    return await relay(request, asked, name)


async def _refuse(request: Request) -> Response:
    name = (await read_request(request)).text("model") or "auto"
    record = await daemon_of(request).catalog.find(name)
    raise HotseatError(
        Fault.UNSUPPORTED,
        f"{request.scope['path']}: not supported for {record.name}, which runs in "
        f"{record.driver.settings.engine}. Use /v1/chat/completions or /api/chat.",
    )


# Named here, so that Ollama need not be asked each time whether it has them.
ROUTES = [
    Route(path, relayed_or(_refuse), methods=["POST"]) for path in ("/v1/responses", "/v1/messages")
]
