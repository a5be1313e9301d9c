"""A small client of the daemon, for the commands.

It uses http.client because importing httpx would double the time that a prompt hook takes to start.
"""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from json import dumps, load, loads
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from scheduler.errors import Fault, HotseatError

Json = dict[str, Any]
STATUS_TIMEOUT_S = 10


class Client:
    """Each request has a connection of its own, so threads can share a client."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket

    def status(self) -> Json:
        return self.request("GET", "/hotseat/status", timeout_s=STATUS_TIMEOUT_S)

    def judge(self, request: Json) -> Json:
        return self.request("POST", "/v1/systemone", request)

    def chat(self, request: Json) -> Json:
        return self.request("POST", "/v1/chat/completions", request)

    def stream_chat(self, request: Json) -> Iterator[Json]:
        with self._send("POST", "/v1/chat/completions", request | {"stream": True}) as response:
            for line in response:
                if line.startswith(b"data: [DONE]"):
                    return
                if line.startswith(b"data: "):
                    chunk = loads(line.removeprefix(b"data: "))
                    if "error" in chunk:
                        raise _error(chunk)
                    yield chunk
            raise ConnectionError("the text was cut off")

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        timeout_s: float | None = None,
        **query: str | int,
    ) -> Json:
        """Work may queue for minutes, so by default there is no time limit."""
        with self._send(method, f"{path}?{urlencode(query)}", body, timeout_s) as response:
            reply: Json = load(response)
        return reply

    @contextmanager
    def _send(
        self, method: str, target: str, body: Json | None, timeout_s: float | None = None
    ) -> Iterator[HTTPResponse]:
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(timeout_s)
            try:
                connection.sock.connect(str(self._socket))
            except OSError as error:
                message = (
                    f"No daemon answers on {self._socket} ({error.strerror or error}). "
                    "Start one with `hotseat serve`, given the same settings."
                )
                raise HotseatError(Fault.NO_DAEMON, message) from None
            try:
                connection.request(method, target, None if body is None else dumps(body))
                response = connection.getresponse()
                if response.status >= 400:
                    raise _error(load(response))
                yield response
            except (OSError, HTTPException) as error:
                message = f"The daemon on {self._socket} stopped answering ({error})."
                raise HotseatError(Fault.NO_DAEMON, message) from None


def _error(reply: Json) -> HotseatError:
    if "error" in reply:
        return HotseatError(Fault(reply["error"]["code"]), reply["error"]["message"])
    if isinstance(detail := reply["detail"], dict):
        return HotseatError(Fault(detail["error_type"]), detail["message"])
    problems = (
        f"{'.'.join(map(str, item['loc'][1:])) or 'body'}: {item['msg']}" for item in detail
    )
    return HotseatError(Fault.INVALID_REQUEST, "; ".join(problems))
