"""The clients, and what they were told."""

import json
import threading
import time
from collections import Counter
from random import Random

from benchmarks.soak.requests import SHARES, outcome_of, pick, request
from benchmarks.soak.rig import KILLED, Rig
from scheduler.aliases import Json
from scheduler.errors import Fault

# The job's own doing. Every other error in the soak comes from a fault that passes.
LASTING_OUTCOMES = ("done", Fault.DEADLINE, Fault.UNTRUSTED_READ)


class Clients:
    def __init__(self, rig: Rig) -> None:
        self.endings: Counter[str] = Counter()
        self.longest_s = 0.0
        self.ended: dict[str, Json] = {}  # each lasting job, as it was first seen to have ended
        self._rig, self._counting = rig, threading.Lock()

    def run(self, number: int, random: Random) -> None:
        path, body = request(kind := pick(random, SHARES), number, random)
        rig, began_s = self._rig, time.monotonic()
        outcome, text = rig.call_once_up("POST", path, body)
        if kind == "lasting" and outcome in (KILLED, Fault.STORAGE):
            outcome, text = rig.call_once_up("POST", path, body)  # safe to repeat
        if outcome == Fault.INTERNAL or outcome not in ("done", KILLED, *Fault):
            rig.violation(f"job {number} ({kind}) got {outcome}")
        if kind == "lasting" and outcome == "done":
            rig.acknowledged.update(json.loads(text)["jobs"])
            outcome = "acknowledged"
        with self._counting:
            self.endings[outcome] += 1
            self.longest_s = max(self.longest_s, time.monotonic() - began_s)

    def inspect_store(self) -> int | None:
        """The number of lasting jobs that wait, if the store can be read."""
        rig, expected = self._rig, set(self._rig.acknowledged)
        if (listed := rig.stored()) is None:
            return None
        jobs = [job for job in listed if job["id"] in expected]
        for lost in expected - {job["id"] for job in jobs}:
            rig.acknowledged.remove(lost)
            rig.violation(f"the lasting job {lost} is lost")
        for job in jobs:
            if job["id"] in self.ended and self.ended[job["id"]] != job:
                rig.violation(f"the lasting job {job['id']} ended twice")
            elif job["id"] in self.ended or job["state"] == "waiting":
                continue
            elif outcome_of(job) not in LASTING_OUTCOMES:
                rig.violation(f"the lasting job {job['id']} failed: {job.get('error')}")
            self.ended[job["id"]] = job
        return sum(job["state"] == "waiting" for job in listed)
