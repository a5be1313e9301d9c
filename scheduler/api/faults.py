"""Errors on the wire, in the shape that each route's clients expect."""

import logging

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from scheduler.aliases import Json
from scheduler.api.http import reply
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
OPENAI_PATH = "/v1/chat/completions"
OLLAMA_PATHS = "/api/"


def openai_error(error: HotseatError, param: str | None = None) -> Json:
    kind = error.fault
    return {"error": {"message": error.message, "type": kind, "code": kind, "param": param}}


def ollama_error(error: HotseatError) -> Json:
    return {"error": error.message, "error_type": error.fault}


def refuse(
    request: Request, error: HotseatError, status: int | None = None, param: str | None = None
) -> Response:
    status = status or STATUS.get(error.fault, 500)
    headers = {"retry-after": "1"} if error.fault is Fault.QUEUE_FULL else None
    if request.url.path == OPENAI_PATH:
        return reply(openai_error(error, param), status, headers)
    if request.url.path.startswith(OLLAMA_PATHS):
        return reply(ollama_error(error), status, headers)
    if error.fault is Fault.MALFORMED_JSON:
        return reply(
            {"detail": [{"type": error.fault, "loc": ["body"], "msg": error.message}]}, 422
        )
    return reply({"detail": {"error_type": error.fault, "message": error.message}}, status, headers)


def respond_to(request: Request, error: Exception) -> Response:
    match error:
        case HotseatError():
            return refuse(request, error)
        case ValidationError():
            return _invalid(request, error)
        case HTTPException():
            fault = Fault.NOT_FOUND if error.status_code == 404 else Fault.INVALID_REQUEST
            message = f"{error.detail}: {request.method} {request.url.path}"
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
    if not request.url.path.startswith((OPENAI_PATH, OLLAMA_PATHS)):
        return reply({"detail": detail}, 422)
    places = [".".join(map(str, problem["loc"])) or "body" for problem in problems]
    unknown = [problem["type"] == "extra_forbidden" for problem in problems]
    message = "; ".join(
        f"{place}: {'hotseat does not support this' if extra else listed['msg']}"
        for place, extra, listed in zip(places, unknown, detail, strict=True)
    )
    fault = Fault.UNSUPPORTED if any(unknown) else Fault.INVALID_REQUEST
    return refuse(request, HotseatError(fault, message), param=places[0])
