"""Errors on the wire, in the shape that each route's clients expect."""

import logging
from contextlib import suppress

from pydantic import ValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from scheduler.aliases import Json
from scheduler.api.http import dump, reply, server_sent_event
from scheduler.engines.protocol import JUDGMENTS_PATH
from scheduler.engines.work import RelayedError
from scheduler.errors import Fault, HotseatError

log = logging.getLogger(__name__)

# Clients retry 408, 409, 429 and 5xx, so a fault that a retry cannot mend gets none of those.
FAULTS_BY_STATUS = {
    400: (Fault.INVALID_REQUEST, Fault.MALFORMED_JSON, Fault.UNSUPPORTED, Fault.PROMPT_TOO_LONG),
    403: (Fault.FORBIDDEN,),
    404: (Fault.NOT_FOUND, Fault.UNKNOWN_MODEL),
    409: (Fault.CONFLICT,),
    412: (Fault.DEADLINE,),
    413: (Fault.TOO_LARGE,),
    424: (Fault.BAD_MODEL_FILE, Fault.UNTRUSTED_READ, Fault.NO_ROOM),
    429: (Fault.QUEUE_FULL,),
    502: (Fault.WORKER_DIED,),
    # CANNOT_START is for a database that was opened again, and is of a newer format.
    503: (Fault.SHUTTING_DOWN, Fault.STORAGE, Fault.ENGINE_AWAY, Fault.CANNOT_START),
    504: (Fault.STALLED,),
    508: (Fault.OWN_UPSTREAM,),
}
STATUS = {fault: status for status, faults in FAULTS_BY_STATUS.items() for fault in faults}
CLIENT_CLOSED = 499
MOST_LISTED_PROBLEMS = 20
ANTHROPIC_TYPES = {403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}


def _is_in_our_format(path: str) -> bool:
    """System One's, which our own routes share."""
    return path == JUDGMENTS_PATH or not path.startswith(("/api/", "/v1/"))


def error_body(path: str, error: HotseatError, param: str | None = None) -> Json:
    kind, message = error.fault, error.message
    if _is_in_our_format(path):
        return {"detail": {"error_type": kind, "message": message}}
    if path.startswith("/api/"):
        return {"error": message, "error_type": kind}
    if path.startswith("/v1/messages"):
        status = STATUS.get(kind, 500)
        theirs = ANTHROPIC_TYPES.get(
            status, "api_error" if status >= 500 else "invalid_request_error"
        )
        return {"type": "error", "error": {"type": theirs, "message": message, "code": kind}}
    return {"error": {"message": message, "type": kind, "code": kind, "param": param}}


def stream_error(path: str, error: HotseatError) -> bytes:
    """The last part of a stream that has begun."""
    body = error_body(path, error)
    if not path.startswith("/v1/"):
        return dump(body) + b"\n"
    has_named_events = path.startswith(("/v1/messages", "/v1/responses"))
    return server_sent_event(body, "error" if has_named_events else None)


def refuse(
    request: Request, error: HotseatError, status: int | None = None, param: str | None = None
) -> Response:
    path = request.scope["path"]
    if error.fault is Fault.MALFORMED_JSON and _is_in_our_format(path):
        problem = {"type": error.fault, "loc": ["body"], "msg": error.message}
        return reply({"detail": [problem]}, 422)
    headers = {"retry-after": "1"} if error.fault is Fault.QUEUE_FULL else None
    return reply(error_body(path, error, param), status or STATUS.get(error.fault, 500), headers)


def _relayed(error: RelayedError) -> Response:
    """Ollama's own reply, with our type added to it."""
    data = error.data
    with suppress(ValueError, TypeError, KeyError):
        if isinstance((body := from_json(data))["error"], dict):
            body["error"]["code"] = body["error"].get("code") or error.fault
        else:
            body["error_type"] = error.fault
        data = dump(body)
    response = Response(data, error.head.status)
    response.raw_headers += error.head.headers
    return response


def respond_to(request: Request, error: Exception) -> Response:
    match error:
        case RelayedError():
            return _relayed(error)
        case HotseatError():
            return refuse(request, error)
        case ValidationError():
            return _invalid(request, error)
        case HTTPException():
            fault = Fault.NOT_FOUND if error.status_code == 404 else Fault.INVALID_REQUEST
            message = f"{error.detail}: {request.method} {request.scope['path']}"
            return refuse(request, HotseatError(fault, message), error.status_code)
        case ClientDisconnect():
            return Response(status_code=CLIENT_CLOSED)
    kind = type(error).__name__
    log.error("unexpected", exc_info=error)  # the log's formatter leaves its text out
    return refuse(request, HotseatError(Fault.INTERNAL, f"Unexpected {kind}; see the log."))


def _invalid(request: Request, error: ValidationError) -> Response:
    problems = error.errors(include_url=False, include_input=False)[:MOST_LISTED_PROBLEMS]
    detail = [
        {
            "type": problem["type"],
            "loc": ["body", *problem["loc"]],
            "msg": problem["msg"].removeprefix("Value error, "),
        }
        for problem in problems
    ]
    if _is_in_our_format(request.scope["path"]):
        return reply({"detail": detail}, 422)
    places = [".".join(map(str, problem["loc"])) or "body" for problem in problems]
    unknown = [problem["type"] == "extra_forbidden" for problem in problems]
    message = "; ".join(
        f"{place}: {'hotseat does not support this' if extra else listed['msg']}"
        for place, extra, listed in zip(places, unknown, detail, strict=True)
    )
    fault = Fault.UNSUPPORTED if any(unknown) else Fault.INVALID_REQUEST
    return refuse(request, HotseatError(fault, message), param=places[0])
