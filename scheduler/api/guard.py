"""What every request passes before its route."""

import posixpath
import re
from collections.abc import Sequence

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scheduler.api import faults
from scheduler.api.http import daemon_of, holding_of
from scheduler.api.systemone import REQUEST_ID
from scheduler.core.tasks import Priority
from scheduler.daemon.holdings import Holding, Part
from scheduler.daemon.jobs import new_job_id
from scheduler.engines.protocol import UPSTREAM_MARK
from scheduler.errors import Fault, HotseatError
from scheduler.settings import Settings

LOOPBACK = r"localhost|127(\.\d{1,3}){3}|\[::1\]"
PRIORITY_PREFIX = re.compile(f"/({'|'.join(Priority)})(?=/|$)")
HANG_UP = "hotseat.hang_up"  # an extension of ASGI, which our own server has
# The server takes any amount at once, and would keep it uncounted for a client that reads nothing.
SENT_AT_ONCE_BYTES = 64 * 1024


class RequestGuard:
    """Keeps web pages off the loopback port, and gives every reply an id and every error a type."""

    def __init__(self, app: ASGIApp, settings: Settings, socket_only: tuple[str, ...]) -> None:
        self._routes, self._socket_only = app, socket_only
        hosts, origins = _pattern(settings.allow_hosts), _pattern(settings.allow_origins)
        self._hosts = re.compile(rf"({LOOPBACK}|{hosts})(:\d+)?", re.IGNORECASE)
        self._origins = re.compile(origins := f"(?i)({origins})")
        self._for_pages = CORSMiddleware(
            self._serve,
            allow_origin_regex=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = posixpath.normpath("/" + scope["path"].lstrip("/"))
        prefix = PRIORITY_PREFIX.match(path)
        scope["path"] = path.removeprefix(prefix[0] if prefix else "") or "/"
        request, hang_up = Request(scope), scope.get("extensions", {}).get(HANG_UP, {})
        holding = Holding(daemon_of(request).intake.holdings, hang_up.get("now"))
        scope["state"] = {"priority": prefix and Priority(prefix[1]), "holding": holding}
        origin = request.headers.get("origin")
        is_allowed = origin is not None and self._origins.fullmatch(origin)
        try:
            await (self._for_pages if is_allowed else self._serve)(scope, receive, send)
        finally:
            holding.close()
            scope["state"].clear()  # it holds the body, and an idle connection holds the scope

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, begun = Request(scope), False

        async def send_with_id(message: Message) -> None:
            nonlocal begun
            if message["type"] == "http.response.start":
                begun, name = True, REQUEST_ID.encode()
                if all(header != name for header, _ in message["headers"]):
                    message["headers"].append((name, new_job_id().encode()))
            await _send_counted(send, message, holding_of(request))

        try:
            if scope["client"] is not None:  # only a TCP client has an address
                self._check_port_request(request)
            await self._routes(scope, receive, send_with_id)
        except Exception as error:
            response = faults.respond_to(request, error)
            if not begun:
                await response(scope, receive, send_with_id)

    def _check_port_request(self, request: Request) -> None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if UPSTREAM_MARK in request.headers:
            raise HotseatError(Fault.OWN_UPSTREAM, "This is hotseat, and not Ollama.")
        if not self._hosts.fullmatch(host):
            raise _forbidden(f"The Host {host[:200]!r} is not a loopback address", "allow_hosts")
        if origin not in (None, f"http://{host}") and not self._origins.fullmatch(origin or ""):
            raise _forbidden(f"The Origin {origin!r:.200} is foreign", "allow_origins")
        if request.scope["path"].startswith(self._socket_only):
            message = "Jobs, lessons, profiles and draining are served only on the socket."
            raise HotseatError(Fault.FORBIDDEN, message)


async def _send_counted(send: Send, message: Message, holding: Holding) -> None:
    body, start = message.get("body", b""), 0
    if len(body) > SENT_AT_ONCE_BYTES:
        holding.hold(Part.REPLY, len(body))
    with holding.waiting_for_client():
        while (end := start + SENT_AT_ONCE_BYTES) < len(body):
            await send({**message, "body": body[start:end], "more_body": True})
            start = end
        await send({**message, "body": body[start:]} if start else message)


def _forbidden(problem: str, setting: str) -> HotseatError:
    return HotseatError(Fault.FORBIDDEN, f"{problem}. If you trust it, add it to `{setting}`.")


def _pattern(names: Sequence[str]) -> str:
    """`*` stands for any text. With no names, nothing matches."""
    return "|".join(re.escape(name).replace(r"\*", ".*") for name in names) or "(?!)"
