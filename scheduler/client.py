"""A small client of the daemon, for the commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from json import dumps, loads
from pathlib import Path
from typing import Any

import httpx

from scheduler.errors import Fault, HotseatError

Json = dict[str, Any]
STATUS_TIMEOUT_S = 10


class Client:
    def __init__(self, socket: Path) -> None:
        self._socket = socket
        # Work may queue for minutes, so there is no time limit. There is no TLS to verify either.
        transport = httpx.HTTPTransport(uds=str(socket), verify=False)
        self._http = httpx.Client(
            transport=transport, base_url="http://localhost", timeout=None, trust_env=False
        )

    def close(self) -> None:
        self._http.close()

    def status(self) -> Json:
        return self.request("GET", "/hotseat/status", timeout_s=STATUS_TIMEOUT_S)

    def judge(self, request: Json) -> Json:
        return self.request("POST", "/v1/systemone", request)

    def chat(self, request: Json) -> Json:
        return self.request("POST", "/v1/chat/completions", request)

    def stream_chat(self, request: Json) -> Iterator[Json]:
        body = dumps(request | {"stream": True})
        with self._reaching(), self._http.stream("POST", "/v1/chat/completions", content=body) as r:
            if r.is_error:
                raise _error(loads(r.read()))
            # Not iter_lines, which also splits at the Unicode separators that JSON leaves bare.
            pending = b""
            for data in r.iter_bytes():
                *events, pending = (pending + data).split(b"\n\n")
                for event in events:
                    if event.startswith(b"data: {"):
                        chunk = loads(event.removeprefix(b"data: "))
                        if "error" in chunk:
                            raise _error(chunk)
                        yield chunk

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        timeout_s: float | None = None,
        **query: str | int,
    ) -> Json:
        content = None if body is None else dumps(body)
        with self._reaching():
            response = self._http.request(
                method, path, content=content, params=query, timeout=timeout_s
            )
        reply: Json = response.json()
        if response.is_error:
            raise _error(reply)
        return reply

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.ConnectError as error:
            message = (
                f"No daemon answers on {self._socket} ({error}). "
                "Start one with `hotseat serve`, given the same settings."
            )
            raise HotseatError(Fault.NO_DAEMON, message) from None
        except httpx.TransportError as error:
            message = f"The daemon on {self._socket} stopped answering ({error!r})."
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
