"""A small client of the daemon, for programs and for the commands.

It uses http.client because importing httpx would double the time that a prompt hook takes to start.
"""

import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from json import dumps, load, loads
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack
from urllib.parse import quote, urlencode

from scheduler.aliases import Json
from scheduler.errors import Fault, HotseatError, invalid
from scheduler.places import find_socket, is_claimed

__all__ = [
    "Answer",
    "Choice",
    "Client",
    "Fault",
    "HotseatError",
    "Json",
    "Options",
    "Score",
    "Text",
    "Timing",
    "YesNo",
]

Content = str | Json | list[Any]
STATUS_TIMEOUT_S = 10
CONNECT_EVERY_S = 0.05


class Timing(TypedDict, total=False):
    priority: Literal["interactive", "normal", "background"]
    deadline_s: float


class Options(Timing, total=False):
    threshold: float | dict[str, float]
    at_least: int
    format: str
    lesson: str | Literal[False]


@dataclass(frozen=True, kw_only=True)
class Answer:
    """Which model answered, and why that one."""

    model: str
    route: str
    reason: str
    degraded: bool
    close_call: bool
    passed: bool | None  # None where there is no threshold
    job: str

    def __bool__(self) -> bool:
        """Otherwise `if client.yes_no(...)` would take every no for a yes."""
        raise TypeError("An answer is not true or false. Use `passed`, or its probability.")


@dataclass(frozen=True)
class YesNo(Answer):
    probability: float


@dataclass(frozen=True)
class Choice(Answer):
    choice: str
    probabilities: dict[str, float]


@dataclass(frozen=True)
class Score(Answer):
    score: float
    probabilities: list[float]


@dataclass(frozen=True)
class Text:
    text: str
    model: str
    finish_reason: str
    job: str


class Client:
    """Each request has a connection of its own, so threads can share a client."""

    def __init__(
        self, socket: Path | str | None = None, *, config: Path | str | None = None
    ) -> None:
        """With no socket, finds the one that the commands would use."""
        self.socket = Path(socket) if socket else find_socket(Path(config) if config else None)

    def yes_no(
        self, question: Content, state: Content, *, model: str = "auto", **options: Unpack[Options]
    ) -> YesNo:
        answer, origin = self._ask({"type": "noul"}, question, state, model, options)
        return YesNo(answer["noul"], **origin)

    def choose(
        self,
        question: Content,
        state: Content,
        choices: Sequence[str] | Mapping[str, Content | None],
        *,
        model: str = "auto",
        **options: Unpack[Options],
    ) -> Choice:
        """The choices are labels, or a map from label to description."""
        described = choices if isinstance(choices, Mapping) else dict.fromkeys(_listed(choices))
        kind = {"type": "choice", "criteria": dict(described)}
        answer, origin = self._ask(kind, question, state, model, options)
        return Choice(answer["choice"], answer["probabilities"], **origin)

    def score(
        self,
        question: Content,
        state: Content,
        levels: Sequence[Content],
        *,
        model: str = "auto",
        **options: Unpack[Options],
    ) -> Score:
        """The levels go from lowest to highest, and count from 0."""
        kind = {"type": "score", "criteria": _listed(levels)}
        answer, origin = self._ask(kind, question, state, model, options)
        return Score(answer["score"], list(answer["probabilities"].values()), **origin)

    def generate(
        self,
        prompt: str,
        *,
        system: str | None = None,
        model: str = "auto",
        max_tokens: int | None = None,
        temperature: float | None = None,
        **timing: Unpack[Timing],
    ) -> Text:
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": prompt})
        sampling = {
            "max_tokens": max_tokens,
            "temperature": temperature,
            "reasoning_effort": "none",
        }
        options = {**timing, "plain_text": True}
        reply = self.chat({"model": model, "messages": messages, "hotseat": options, **sampling})
        [choice], job = reply["choices"], reply["hotseat"]["job"]
        return Text(choice["message"]["content"], reply["model"], choice["finish_reason"], job)

    def status(self) -> Json:
        return self.request("GET", "/hotseat/status", timeout_s=STATUS_TIMEOUT_S)

    def retry_jobs(self, *, job: str | None = None, batch: str | None = None) -> int:
        """Runs failed lasting jobs again: one, a batch's, or else all. Returns their number."""
        if job is not None:
            reply = self.request("POST", f"/hotseat/jobs/{quote(job, safe='')}/retry")
        else:
            query: Json = {"state": "failed"} if batch is None else {"batch": batch}
            reply = self.request("POST", "/hotseat/jobs/retry", **query)
        return int(reply["retried"])

    def basis(self, model: str = "auto", options: Mapping[str, Any] | None = None) -> str:
        """Changes whenever a request with this model and these options may get another answer."""
        way = {key: value for key, value in (options or {}).items() if key in ("format", "lesson")}
        return str(self.request("POST", "/hotseat/jobs/basis", {"model": model, **way})["basis"])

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
                        raise error_in(chunk)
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

    def _ask(
        self, kind: Json, question: Content, state: Content, model: str, options: Options
    ) -> tuple[Json, Json]:
        asked = {"answer": kind | {"instructions": question}}
        reply = self.judge({"model": model, "state": state, "questions": asked, "hotseat": options})
        answer = reply["answers"]["answer"]
        names = ("model", "route", "reason", "degraded", "close_call")
        origin = {name: answer["hotseat"][name] for name in names}
        return answer, origin | {"passed": answer.get("passed"), "job": reply["hotseat"]["job"]}

    @contextmanager
    def _send(
        self, method: str, target: str, body: Json | None, timeout_s: float | None = None
    ) -> Iterator[HTTPResponse]:
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = self._connect(timeout_s)
            try:
                connection.request(method, target, None if body is None else dumps(body))
                response = connection.getresponse()
                if response.status >= 400:
                    raise error_in(load(response))
                yield response
            except (OSError, HTTPException) as error:
                message = f"The daemon on {self.socket} stopped answering ({error})."
                raise HotseatError(Fault.NO_DAEMON, message) from None

    def _connect(self, timeout_s: float | None) -> socket.socket:
        """A full backlog refuses a connection, so this waits for as long as a daemon runs."""
        began_s = time.monotonic()
        while True:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(timeout_s)
            try:
                connection.connect(str(self.socket))
                return connection
            except OSError as error:
                connection.close()
                is_refused = isinstance(error, ConnectionRefusedError | BlockingIOError)
                if not (is_refused and is_claimed(self.socket)):
                    message = (
                        f"No daemon answers on {self.socket} ({error.strerror or error}). Start "
                        "one with `hotseat service start` or `hotseat serve`, given the same "
                        "settings."
                    )
                    raise HotseatError(Fault.NO_DAEMON, message) from None
            if timeout_s is not None and time.monotonic() - began_s > timeout_s:
                message = (
                    f"The daemon on {self.socket} is running, but took no connection in "
                    f"{timeout_s:g} s."
                )
                raise HotseatError(Fault.NO_DAEMON, message)
            time.sleep(CONNECT_EVERY_S)


def _listed(items: Sequence[Any]) -> list[Any]:
    if isinstance(items, str):
        raise TypeError("Give a list: a string would be taken a letter at a time.")
    return list(items)


def error_in(reply: Json) -> HotseatError:
    if "error_type" in reply:  # Ollama's format
        return HotseatError(Fault(reply["error_type"]), reply["error"])
    if "error" in reply:
        code = reply["error"].get("code")  # within a stream, Ollama's own errors have none of ours
        fault = next((one for one in Fault if one == code), Fault.ENGINE_ERROR)
        return HotseatError(fault, reply["error"]["message"])
    if isinstance(detail := reply["detail"], dict):
        return HotseatError(Fault(detail["error_type"]), detail["message"])
    problems = (
        f"{'.'.join(map(str, item['loc'][1:])) or 'body'}: {item['msg']}" for item in detail
    )
    return invalid("; ".join(problems))
