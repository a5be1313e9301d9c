"""The typed errors that a caller can get."""

from enum import StrEnum


class Fault(StrEnum):
    INVALID_REQUEST = "invalid_request"
    MALFORMED_JSON = "json_invalid"
    UNSUPPORTED = "unsupported"
    TOO_LARGE = "request_too_large"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    UNKNOWN_MODEL = "unknown_model"
    BAD_MODEL_FILE = "bad_model_file"
    PROMPT_TOO_LONG = "max_tokens_exceeded"
    UNTRUSTED_READ = "untrusted_read"
    QUEUE_FULL = "queue_full"
    DEADLINE = "deadline_exceeded"
    NO_ROOM = "insufficient_memory"
    WORKER_DIED = "worker_died"
    ENGINE_ERROR = "engine_error"
    ENGINE_AWAY = "engine_away"
    OWN_UPSTREAM = "own_upstream"
    STALLED = "stalled"
    CONFLICT = "conflict"
    STORAGE = "storage_error"
    CANCELLED = "cancelled"
    SHUTTING_DOWN = "shutting_down"
    INTERNAL = "internal_error"
    BAD_SETTINGS = "bad_settings"
    CANNOT_START = "cannot_start"
    NO_DAEMON = "no_daemon"


class HotseatError(Exception):
    """The message may quote a request, so logs and history record only the fault."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(fault, message)
        self.fault = fault
        self.message = message

    def __str__(self) -> str:
        return self.message


def invalid(message: str) -> HotseatError:
    return HotseatError(Fault.INVALID_REQUEST, message)


def cannot_start(message: str) -> HotseatError:
    return HotseatError(Fault.CANNOT_START, message)
