"""States that are kept in memory for a while: for a request's next question, or for a retry."""

import ctypes
import time
from dataclasses import dataclass

MOST_HOLDS = 2
HOLD_S = 60


@dataclass(frozen=True, slots=True)
class Saved:
    """A sequence's state, in memory."""

    tokens: list[int]
    reusable_tokens: int
    depth: float
    state: "ctypes.Array[ctypes.c_uint8]"


class Holds:
    """The latest few states, one for each job."""

    def __init__(self) -> None:
        self._holds: dict[str, tuple[float, Saved]] = {}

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

    def drop_old(self) -> None:
        oldest_s = time.monotonic() - HOLD_S
        self._holds = {job: hold for job, hold in self._holds.items() if hold[0] > oldest_s}
