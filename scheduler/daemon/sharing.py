"""Lets a retry use the reads that an earlier try has finished, or is about to."""

from collections import defaultdict
from dataclasses import dataclass

import xxhash

from scheduler.daemon.jobs import Ticket
from scheduler.engines.work import Read, Reading

KEPT_FOR_RETRY_S = 60


@dataclass(frozen=True, slots=True)
class Shared:
    reading: Reading
    prompt_tokens: int


def share_key(identity: str, model: str, read: Read, text: bytes) -> bytes:
    lengths, prompt = [len(part) for part in read.prompt.texts()], read.prompt
    how = (read.labels, hash(read.head), read.shows_hidden, prompt.templated, len(prompt.messages))
    shape = repr((identity, model, how, lengths))
    return xxhash.xxh3_128_digest(shape.encode() + text)


class SharedReads:
    """A reading is kept while its job lasts, and a while longer if its caller never got it."""

    def __init__(self) -> None:
        self._waiting: defaultdict[bytes, set[Ticket]] = defaultdict(set)
        self._readings: dict[bytes, Shared] = {}
        self._keys_of_job: defaultdict[str, list[bytes]] = defaultdict(list)

    def find(self, key: bytes) -> Shared | None:
        return self._readings.get(key)

    def wait(self, key: bytes, ticket: Ticket) -> None:
        self._waiting[key].add(ticket)

    def leave(self, key: bytes, ticket: Ticket) -> None:
        self._waiting[key].discard(ticket)
        if not self._waiting[key]:
            del self._waiting[key]

    def publish(self, key: bytes, job: str, shared: Shared) -> list[Ticket]:
        """Returns the tickets that wait for the same reading."""
        self._readings[key] = shared
        self._keys_of_job[job].append(key)
        return list(self._waiting.get(key, ()))

    def forget(self, job: str) -> None:
        for key in self._keys_of_job.pop(job, ()):
            self._readings.pop(key, None)
