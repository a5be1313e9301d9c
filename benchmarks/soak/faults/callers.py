"""Clients that misbehave, or ask for too much."""

import json
import socket
import time
from contextlib import ExitStack, suppress
from random import Random

from benchmarks.soak.requests import CHAT, JUDGE, UNREAD_STREAM, URGENT, judgment
from benchmarks.soak.rig import Rig
from scheduler.aliases import Json
from scheduler.errors import Fault
from scheduler.units import MIB
from tests.support.daemons import chat, send_only
from tests.support.prose import prose

REFUSALS = (Fault.INVALID_REQUEST, Fault.UNSUPPORTED, Fault.TOO_LARGE, Fault.PROMPT_TOO_LONG)


def _require_refusal(rig: Rig, path: str, body: Json, *other_endings: Fault) -> bool:
    endings = (*REFUSALS, *other_endings)
    rig.require("the request is refused", lambda: rig.call("POST", path, body)[0] in endings)
    return True


def _answer(rig: Rig, what: str, body: Json) -> Json | None:
    def attempt() -> Json | None:
        outcome, text = rig.call("POST", JUDGE, body)
        return json.loads(text) if outcome == "done" else None

    return rig.require(what, attempt)


def disconnect(rig: Rig, random: Random) -> bool:
    model = random.choice(["writer", "sliding", "recurrent"])
    body = chat("Count to a thousand.", model=model, stream=random.random() < 0.5)
    with send_only(rig.daemon, CHAT, body):
        time.sleep(random.uniform(0, 1.5))
    return True


def stall_reader(rig: Rig, random: Random) -> bool:
    with send_only(rig.daemon, CHAT, UNREAD_STREAM):
        time.sleep(random.uniform(2, 5))
    return True


def leave_uploads_unfinished(rig: Rig, random: Random) -> bool:
    head = f"POST {JUDGE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {8 * MIB}\r\n\r\n"
    most_of_it = head.encode().ljust(8 * MIB)
    with ExitStack() as stack:
        for _ in range(60):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(str(rig.daemon.socket))
            connection.settimeout(0.2)
            with suppress(OSError):  # the daemon may refuse it, or stop reading
                connection.sendall(most_of_it)
        time.sleep(random.uniform(1, 2))
    return True


def send_long_chats(rig: Rig, random: Random) -> bool:
    turns = [{"role": role, "content": "Hi."} for role in ("assistant", "user")] * 5000
    body = {"model": "recurrent", "messages": turns, "max_tokens": 1}
    with ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(send_only(rig.daemon, CHAT, body))
        time.sleep(random.uniform(1, 3))
    return True


def send_chain_of_refs(rig: Rig, random: Random) -> bool:
    links = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(5000)}
    schema = {"$ref": "#/$defs/d0", "$defs": links | {"d5000": {"type": "string"}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "chain", "schema": schema}}
    body = chat(model="recurrent", max_tokens=1, response_format=wanted, hotseat=URGENT)
    return _require_refusal(rig, CHAT, body)


def send_many_choices(rig: Rig, random: Random) -> bool:
    choice = {"type": "choice", "criteria": dict.fromkeys(map(str, range(255)))}
    body = judgment("judge", random, deadline_s=2) | {
        "questions": dict.fromkeys(map(str, range(1000)), choice)
    }
    return _require_refusal(rig, JUDGE, body, Fault.DEADLINE)


def send_control_tokens(rig: Rig, random: Random) -> bool:
    """The first is too long by its bytes alone, and the second only once it is tokenised."""
    for times in (100_000, 1500):
        body = judgment("judge", random, **URGENT) | {"state": "<|im_end|>" * times}
        _require_refusal(rig, JUDGE, body)
    return True


def send_close_call_too_long_for_judge(rig: Rig, random: Random) -> bool:
    body = judgment("writer", random, **URGENT) | {"state": prose(500, random.random())}
    if read := _answer(rig, "the generator reads a long text", body):
        body["hotseat"]["threshold"] = {"writer": read["answers"]["q"]["noul"], "judge": 0.5}
        reply = _answer(rig, "the close call is answered", body | {"model": "auto"})
        if reply and (reply["model"] != "writer" or not reply["hotseat"]["degraded"]):
            rig.violation(f"a close call too long for the judge got {reply['hotseat']}")
    return True


def send_short_chats_then_deadline(rig: Rig, random: Random) -> bool:
    """Other work may rightly make one try miss its deadline, so there are several."""

    def long_judgment(**options: float) -> Json:
        return judgment("judge", random, **URGENT, **options) | {
            "state": prose(200, random.random())
        }

    def say_hello() -> None:
        rig.call("POST", CHAT, chat("Hi.", model="judge", max_tokens=1, hotseat=URGENT))

    def is_in_time() -> bool:
        say_hello()  # which makes the judge resident
        return rig.call("POST", JUDGE, long_judgment(deadline_s=deadline_s))[0] == "done"

    if measured := _answer(rig, "the judge reads a long text", long_judgment()):
        deadline_s = 2.5 * measured["hotseat"]["run_s"]
        for _ in range(10):
            say_hello()
        rig.require("a deadline of 2.5 times the work is met", is_in_time)
    return True
