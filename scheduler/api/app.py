"""The web application: every route, behind one guard."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import request_response

from scheduler.api import faults, systemone
from scheduler.api.admin import control, jobs, lessons, state
from scheduler.api.guard import RequestGuard
from scheduler.api.ollama import generation, models, other_routes
from scheduler.api.openai import completions, embeddings
from scheduler.api.openai import models as openai_models
from scheduler.daemon.daemon import Daemon

MODULES = (
    *(systemone, completions, embeddings, openai_models, generation, models, other_routes),
    *(state, jobs, lessons, control),
)
SOCKET_ONLY = (jobs.PATH, lessons.PATH, control.PROFILE_PATH, control.DRAIN_PATH)


async def _on_routing_error(request: Request, error: Exception) -> Response:
    if (
        isinstance(error, HTTPException)
        and error.status_code == 405
        and other_routes.takes(request)
    ):
        return await other_routes.handle_unknown(request)
    return faults.respond_to(request, error)


def make_app(daemon: Daemon) -> Starlette:
    app = Starlette(
        routes=[route for module in MODULES for route in module.ROUTES],
        middleware=[Middleware(RequestGuard, daemon.settings, SOCKET_ONLY)],
        exception_handlers={HTTPException: _on_routing_error},
    )
    app.router.default = request_response(other_routes.handle_unknown)
    app.router.redirect_slashes = False
    app.state.daemon = daemon
    return app
