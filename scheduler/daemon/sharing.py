"""Computes identical reads once, so that a retry uses what an earlier try has done."""

from collections import defaultdict
from dataclasses import dataclass

import xxhash

from scheduler.core.models import ModelFacts
from scheduler.daemon.jobs import OpenTask
from scheduler.engines.work import Read, Reading

KEPT_FOR_RETRY_S = 60


@dataclass(frozen=True, slots=True)
class SharedReading:
    reading: Reading
    prompt_tokens: int


def share_key(model: str, facts: ModelFacts, read: Read, text: bytes) -> bytes:
    lengths, prompt = [len(part) for part in read.prompt.texts()], read.prompt
    how = (read.labels, hash(read.head), read.shows_hidden, prompt.templated, len(prompt.messages))
    shape = repr((facts.identity, model, how, lengths))
    return xxhash.xxh3_128_digest(shape.encode() + text)


class SharedReads:
    """Keeps a reading while its job lasts, and a while longer if its caller never got it."""

    def __init__(self) -> None:
        self._waiting: defaultdict[bytes, set[OpenTask]] = defaultdict(set)
        self._readings: dict[bytes, SharedReading] = {}
        self._keys_of_job: defaultdict[str, list[bytes]] = defaultdict(list)

    def find_or_wait(self, key: bytes, task: OpenTask) -> SharedReading | None:
        if key not in self._readings:
            self._waiting[key].add(task)
        return self._readings.get(key)

    def stop_waiting(self, key: bytes, task: OpenTask) -> None:
        self._waiting[key].discard(task)
        if not self._waiting[key]:
            del self._waiting[key]

    def publish(self, key: bytes, job: str, shared: SharedReading) -> set[OpenTask]:
        """Returns the tasks that were waiting for the same reading."""
        self._readings[key] = shared
        self._keys_of_job[job].append(key)
        return self._waiting.pop(key, set())

    def forget(self, job: str) -> None:
        for key in self._keys_of_job.pop(job, ()):
            self._readings.pop(key, None)
