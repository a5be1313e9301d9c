"""Which prefixes are worth keeping, and where.

Only a system prompt, or a prefix seen in two requests, reaches the disk. A state that one
request's questions share is held in memory.
"""

import ctypes
import time
from array import array
from dataclasses import dataclass

from scheduler.engines.llamacpp import messages
from scheduler.engines.llamacpp.worker.prompts import Tokenized, common_length
from scheduler.engines.prefixes.snapshots import SnapshotFolder

# A snapshot holds its whole prefix, so one that saves little more than a shorter one is waste.
LEAST_GAIN_TOKENS = 32
LEAST_GAIN_SHARE = 1 / 8
# Past this many unused snapshots in a day, a prefix must prove itself before it is written.
UNUSED_PER_DAY = 16
UNUSED_SHARE = 0.5  # of the folder, which may hold fewer of a large model's
SIGHTINGS_WHEN_WASTEFUL = 3
MOST_HOLDS = 2
HOLD_S = 60


@dataclass(frozen=True, slots=True)
class Saved:
    """A sequence's state, in memory."""

    tokens: list[int]
    reusable_tokens: int
    depth: float
    state: "ctypes.Array[ctypes.c_uint8]"


class Prefixes:
    def __init__(
        self, identity: str, folder: SnapshotFolder, recent: dict[str, "array[int]"]
    ) -> None:
        self.identity = identity
        self.folder = folder
        self._recent = recent
        self._holds: dict[str, tuple[float, Saved]] = {}

    def twin(self) -> "Prefixes":
        """For another context: the same folder and recent prompts, and holds of its own."""
        return Prefixes(self.identity, self.folder, self._recent)

    def note(self, seen: messages.Seen) -> None:
        messages.remember(self._recent, seen)

    def recurring(self, prompt: Tokenized, job: str, on_disk: int) -> list[int]:
        """Lengths that may be written, given the length of the longest snapshot already there."""
        if not self.folder.size_bytes:
            return []
        tokens = array("i", prompt.tokens[:-1])
        others = (seen for other, seen in self._recent.items() if other != job)
        shared = sorted((common_length(tokens, seen) for seen in others), reverse=True)
        lengths = [prompt.system_tokens, *shared[:1]]
        if not any(is_worth_writing(length, on_disk) for length in lengths):
            return []
        if self.folder.written_today() >= self.folder.bytes_per_day:
            return []
        unused = self.folder.never_restored_in_a_day(self.identity)
        if len(unused) >= UNUSED_PER_DAY or sum(unused) >= UNUSED_SHARE * self.folder.size_bytes:
            lengths = shared[SIGHTINGS_WHEN_WASTEFUL - 2 :][:1]
        return sorted({_at_boundary(length, prompt) for length in lengths})

    def hold(self, job: str, saved: Saved) -> None:
        self._holds.pop(job, None)
        self._holds[job] = time.monotonic(), saved
        if len(self._holds) > MOST_HOLDS:
            del self._holds[next(iter(self._holds))]

    def held(self, tokens: list[int], depth: float) -> list[Saved]:
        """The holds that these tokens start with."""
        found = []
        for job, (_, saved) in list(self._holds.items()):
            if saved.depth >= depth and tokens[: len(saved.tokens)] == saved.tokens:
                self.hold(job, saved)
                found.append(saved)
        return found

    def release(self, job: str) -> None:
        self._holds.pop(job, None)

    def drop_old_holds(self) -> None:
        oldest_s = time.monotonic() - HOLD_S
        self._holds = {job: hold for job, hold in self._holds.items() if hold[0] > oldest_s}


def is_worth_writing(length: int, on_disk: int) -> bool:
    return length - on_disk >= max(LEAST_GAIN_TOKENS, length * LEAST_GAIN_SHARE)


def _at_boundary(length: int, prompt: Tokenized) -> int:
    """A few shared tokens past a boundary are chance, and would fail to match next time."""
    near = (end for end in prompt.boundaries if 0 <= length - end < LEAST_GAIN_TOKENS)
    return max(near, default=length)
