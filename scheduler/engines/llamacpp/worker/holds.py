"""States that are kept in memory for a while: for a request's next question, a retry, or a chat's
next turn.
"""

import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

MOST_HOLDS = 16
JOB_HOLD_S = 60
CHAT_HOLD_S = 30 * 60
# Most first turns have no second, so they share one hold, which only has the room that is left.
FIRST_TURN = "first turn"


@dataclass(frozen=True, slots=True)
class Saved:
    """A sequence's state, in memory."""

    key: list[int]
    reusable_tokens: int
    depth: float
    state: "ctypes.Array[ctypes.c_uint8]"

    def begins(self, key: list[int]) -> bool:
        return key[: len(self.key)] == self.key


@dataclass(frozen=True, slots=True)
class Hold:
    saved: Saved
    is_chat: bool
    used_s: float


class Holds:
    """The most recently used states that fit a limit, one for each job."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._holds: dict[str, Hold] = {}

    def hold(self, job: str, size_bytes: int, save: Callable[[], Saved], is_chat: bool) -> None:
        """Makes room before it calls `save`, so that the limit holds at every moment."""
        self.release(job)
        self.drop_old()
        if job != FIRST_TURN:
            for other in (FIRST_TURN, *self._holds):
                if not self._has_room(size_bytes):
                    self.release(other)
        if self._has_room(size_bytes):
            self._holds[job] = Hold(save(), is_chat, time.monotonic())

    def held(self, key: list[int], depth: float) -> list[Saved]:
        """The holds that this key starts with."""
        found = []
        for job, hold in list(self._holds.items()):
            if hold.saved.depth >= depth and hold.saved.begins(key):
                self._holds[job] = replace(self._holds.pop(job), used_s=time.monotonic())
                found.append(hold.saved)
        return found

    def release(self, job: str) -> None:
        self._holds.pop(job, None)

    def release_earlier_turns(self, key: list[int]) -> None:
        self._keep(lambda hold: not (hold.is_chat and hold.saved.begins(key)))

    def drop_old(self) -> None:
        now_s = time.monotonic()
        self._keep(lambda hold: now_s - hold.used_s < (CHAT_HOLD_S if hold.is_chat else JOB_HOLD_S))

    def _keep(self, stays: Callable[[Hold], bool]) -> None:
        self._holds = {job: hold for job, hold in self._holds.items() if stays(hold)}

    def _has_room(self, size_bytes: int) -> bool:
        held_bytes = sum(len(hold.saved.state) for hold in self._holds.values())
        return held_bytes + size_bytes <= self.most_bytes and len(self._holds) < MOST_HOLDS
