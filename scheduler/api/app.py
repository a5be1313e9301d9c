"""The web application: every route, behind one guard."""

import re

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scheduler.api import faults, systemone
from scheduler.api.admin import control, jobs, lessons, state
from scheduler.api.ollama import generation, models
from scheduler.api.openai import chat
from scheduler.daemon.daemon import Daemon
from scheduler.daemon.jobs import new_job_id
from scheduler.engines.protocol import UPSTREAM_MARK
from scheduler.errors import Fault, HotseatError

MODULES = (systemone, chat, generation, models, state, jobs, lessons, control)
SOCKET_ONLY = (jobs.PATH, lessons.PATH, control.PROFILE_PATH, control.DRAIN_PATH)
LOOPBACK = r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"


class RequestGuard:
    """Keeps web pages off the loopback port, and gives every reply an id and every error a type."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, begun = Request(scope), False

        async def send_with_id(message: Message) -> None:
            nonlocal begun
            if message["type"] == "http.response.start":
                begun, name = True, systemone.REQUEST_ID.encode()
                if all(header != name for header, _ in message["headers"]):
                    message["headers"].append((name, new_job_id().encode()))
            await send(message)

        try:
            if scope["client"] is not None:  # only a TCP client has an address
                _check_port_request(request)
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            response = faults.respond_to(request, error)
            if not begun:
                await response(scope, receive, send_with_id)


def _check_port_request(request: Request) -> None:
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if UPSTREAM_MARK in request.headers:
        raise HotseatError(Fault.OWN_UPSTREAM, "This is hotseat, and not Ollama.")
    if not re.fullmatch(LOOPBACK, host, re.IGNORECASE):
        raise HotseatError(Fault.FORBIDDEN, "The Host header must name a loopback address.")
    if origin is not None and origin != f"http://{host}":
        raise HotseatError(Fault.FORBIDDEN, "Web pages may not call hotseat (foreign Origin).")
    if request.scope["path"].startswith(SOCKET_ONLY):
        raise HotseatError(
            Fault.FORBIDDEN, "Jobs, lessons, profiles and draining are served only on the socket."
        )


async def _on_routing_error(request: Request, error: Exception) -> Response:
    return faults.respond_to(request, error)


def make_app(daemon: Daemon) -> Starlette:
    app = Starlette(
        routes=[route for module in MODULES for route in module.ROUTES],
        middleware=[Middleware(RequestGuard)],
        exception_handlers={HTTPException: _on_routing_error},
    )
    app.state.daemon = daemon
    return app
