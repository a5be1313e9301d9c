"""The clients, and what they were told."""

import json
import threading
import time
from collections import Counter
from random import Random
from typing import Any

import httpx

from benchmarks.soak.rig import Rig
from scheduler.errors import Fault
from tests.support.daemons import chat

Json = dict[str, Any]
HANG_S = 120
# While other work fills the seat, background jobs start only one for each waiting bound.
BACKGROUND_HANG_S = 600
RESTART_WITHIN_S = 40
SYSTEM = "You keep a ship's log. " + "Write each entry in plain words, and keep it short. " * 4
THINGS = ("Bread", "A storm", "The goal", "Soup", "A violin", "Rain", "An oven", "The tax")
SHARES = {"named": 15, "auto": 10, "lasting": 25, "chat": 20, "streamed": 15, "ollama": 15}
READERS = {"judge": 6, "writer": 3, "sliding": 1}  # a random model's read is an untrusted one
WRITERS = {"sliding": 4, "recurrent": 4, "judge": 1, "writer": 1}
STORE = "/hotseat/jobs"


def pick(random: Random, weights: dict[str, int]) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


def request(kind: str, number: int, random: Random) -> tuple[str, Json]:
    options: Json = {"priority": pick(random, {"interactive": 1, "normal": 8, "background": 1})}
    if random.random() < 0.1:
        options["deadline_s"] = random.choice([0.05, 1, 10])
    text = f"{random.choice(THINGS)}, {number}."
    if kind in ("named", "auto", "lasting"):
        judgment = {
            "model": "auto" if kind == "auto" else pick(random, READERS),
            "state": text,
            "questions": {"q": {"type": "noul", "instructions": "Is this about food?"}},
            "hotseat": options,
        }
        if kind == "lasting":
            return STORE, {"requests": [judgment], "batch": "soak", "offset": number}
        return "/v1/systemone", judgment
    body = chat(text, model=pick(random, WRITERS), hotseat=options)
    body["messages"].insert(0, {"role": "system", "content": SYSTEM})
    tokens = random.randint(1, 4)
    if kind == "ollama":
        streams = random.random() < 0.5
        return "/api/chat", body | {"stream": streams, "options": {"num_predict": tokens}}
    return "/v1/chat/completions", body | {"stream": kind == "streamed", "max_tokens": tokens}


def ending(text: str) -> str:
    """`done`, or the type of the error, from any route's reply, whole or streamed."""
    lines = [line.removeprefix("data: ") for line in text.split("\n") if line]
    if lines[-1] == "[DONE]":
        return "done"
    match json.loads(lines[-1]):
        case {"error_type": fault} | {"error": {"code": fault}} | {"detail": {"error_type": fault}}:
            return str(fault)
        case {"hotseat": _} | {"jobs": _}:
            return "done"
    return "a reply with no end"


class Clients:
    def __init__(self, rig: Rig) -> None:
        self.endings: Counter[str] = Counter()
        self.longest_s = 0.0
        self.acknowledged: set[str] = set()
        self.ended: dict[str, Json] = {}  # each lasting job, as it was first seen to have ended
        self._rig, self._counting = rig, threading.Lock()
        self._http = httpx.Client(
            transport=httpx.HTTPTransport(
                uds=str(rig.daemon.socket), limits=httpx.Limits(max_keepalive_connections=0)
            ),
            base_url="http://localhost",
            timeout=HANG_S,
        )

    def run(self, number: int, random: Random) -> None:
        path, body = request(kind := pick(random, SHARES), number, random)
        began_s = time.monotonic()
        outcome, text = self._post(path, body)
        if kind == "lasting" and outcome in ("daemon killed", Fault.STORAGE):
            outcome, text = self._post(path, body)  # safe to repeat
        if kind == "lasting" and outcome == "done":
            self.acknowledged.update(json.loads(text)["jobs"])
            outcome = "acknowledged"
        elif outcome == Fault.INTERNAL or outcome not in ("done", "daemon killed", *Fault):
            self._rig.violations.append(f"job {number} ({kind}) got {outcome}")
        with self._counting:
            self.endings[outcome] += 1
            self.longest_s = max(self.longest_s, time.monotonic() - began_s)

    def inspect_store(self) -> int | None:
        """The number of lasting jobs that wait, if the store can be read."""
        expected, jobs = set(self.acknowledged), []
        while not jobs or len(jobs) % 1000 == 0:
            query = {"limit": 1000, "after": jobs[-1]["seq"] if jobs else 0}
            try:
                page = self._http.get(STORE, params=query).raise_for_status().json()["jobs"]
            except httpx.HTTPError:
                return None
            if not page:
                break
            jobs += page
        for lost in expected - {job["id"] for job in jobs}:
            self.acknowledged.remove(lost)
            self._rig.violations.append(f"the lasting job {lost} is lost")
        for job in jobs:
            if job["state"] != "waiting":
                self.ended.setdefault(job["id"], job)
            if self.ended.get(job["id"], job) != job:
                self._rig.violations.append(f"the lasting job {job['id']} ended twice")
                self.ended[job["id"]] = job
        return sum(job["state"] == "waiting" for job in jobs)

    def _post(self, path: str, body: Json) -> tuple[str, str]:
        rig, give_up_s = self._rig, time.monotonic() + RESTART_WITHIN_S
        while not rig.is_up and time.monotonic() < give_up_s:
            time.sleep(0.1)
        is_background = body.get("hotseat", {}).get("priority") == "background"
        starts, hang_s = rig.starts, BACKGROUND_HANG_S if is_background else HANG_S
        try:
            text = self._http.post(path, json=body, timeout=hang_s).text
        except httpx.TimeoutException:
            return f"no reply in {hang_s} s", ""
        except httpx.TransportError as error:
            return repr(error) if rig.is_up and rig.starts == starts else "daemon killed", ""
        return ending(text), text
