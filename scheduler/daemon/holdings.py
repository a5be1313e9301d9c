"""Counts the memory that requests hold in the daemon, and keeps it within a limit."""

import gc
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto

from scheduler.daemon.clock import now_s
from scheduler.errors import Fault, HotseatError
from scheduler.units import MIB, size

log = logging.getLogger(__name__)

MOST_HELD_BYTES = 256 * MIB
MOST_FOR_ONE_BYTES = 192 * MIB
# Large requests leave this much free, so that they cannot keep the usual ones out.
KEPT_FOR_SMALL_BYTES = 32 * MIB
SMALL_BYTES = MIB
STALLED_AFTER_S = 5
OBJECT_OVERHEAD_BYTES = 8  # the allocator rounds each object up


class Part(Enum):
    BODY = auto()
    PARSED = auto()
    WORK = auto()  # prompts and tasks
    TEXT = auto()  # generated, and not yet taken by the reply
    REPLY = auto()


def size_of(parsed: object) -> int:
    """The memory of a value that was parsed from JSON, which can be fifty times its text's."""
    total, level = 0, [parsed]
    while level:
        total += sum(map(sys.getsizeof, level)) + OBJECT_OVERHEAD_BYTES * len(level)
        keys = [key for one in level if type(one) is dict for key in one]
        level = gc.get_referents(*level) + keys  # it leaves out keys that are strings
    return total


class Holdings:
    """What all requests hold. When room is short, clients that have stalled are dropped."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self.waiting: set[Holding] = set()  # for their clients

    def make_room(self, limit_bytes: float) -> bool:
        """Whether all is now within the limit."""
        if self.size_bytes > limit_bytes:
            for one in sorted(self._stalled(), key=lambda one: -one.size_bytes):
                if self.size_bytes > limit_bytes and one.size_bytes:
                    one.drop()
        return self.size_bytes <= limit_bytes

    def drop_stalled(self) -> None:
        for one in self._stalled():
            one.drop()

    def _stalled(self) -> list["Holding"]:
        return [one for one in self.waiting if one.waited_s >= STALLED_AFTER_S]


class Holding:
    """What one request holds, from its first byte to the last of its reply."""

    def __init__(
        self, every: Holdings, hang_up: Callable[[], None] | None = None, share: float = 1
    ) -> None:
        """`share` is how much of the limit may be in use after it has taken its room."""
        self._every, self._hang_up, self._share = every, hang_up, share
        self._parts: dict[Part, int] = {}
        self._waited_s, self._since_s = 0.0, 0.0
        self._is_closed = False
        self.size_bytes = 0

    def reserve(self, part: Part, size_bytes: int) -> None:
        """Sets the size of a part, or refuses the request if that needs room and there is none."""
        every, before_bytes = self._every, self._parts.get(part, 0)
        self._set(part, size_bytes)
        if size_bytes <= before_bytes:
            return
        needed_bytes, limit_bytes = self.size_bytes, MOST_HELD_BYTES
        if needed_bytes > SMALL_BYTES:
            limit_bytes -= KEPT_FOR_SMALL_BYTES
        limit_bytes = min(limit_bytes, int(MOST_HELD_BYTES * self._share))
        most_bytes = min(MOST_FOR_ONE_BYTES, limit_bytes)
        if needed_bytes <= most_bytes and every.make_room(limit_bytes):
            return
        others_bytes = every.size_bytes - needed_bytes
        self._set(part, before_bytes)
        if needed_bytes > most_bytes:
            raise HotseatError(
                Fault.TOO_LARGE,
                f"The request takes {size(needed_bytes)} of memory once it is parsed, and one "
                f"may take at most {size(most_bytes)}.",
            )
        raise HotseatError(
            Fault.QUEUE_FULL,
            f"The queue is full: this request needs {size(needed_bytes)} of memory, and others "
            f"hold {size(others_bytes)} of the {size(limit_bytes)} that it may use. "
            "Try again later.",
        )

    def hold(self, part: Part, size_bytes: int) -> None:
        """Sets the size of a part that has been computed, and so is not refused."""
        self._set(part, size_bytes)
        self._every.make_room(MOST_HELD_BYTES - KEPT_FOR_SMALL_BYTES)

    @contextmanager
    def waiting_for_client(self) -> Iterator[None]:
        self._since_s = now_s()
        self._every.waiting.add(self)
        try:
            yield
        finally:
            self._waited_s = self.waited_s
            self._every.waiting.discard(self)

    @property
    def is_waiting(self) -> bool:
        return self in self._every.waiting

    @property
    def waited_s(self) -> float:
        """In all, so that a trickle of bytes counts as a stall."""
        return self._waited_s + (now_s() - self._since_s if self.is_waiting else 0)

    def drop(self) -> None:
        held = size(self.size_bytes)
        log.info("dropping a client that held %s, after %.0f s of waiting", held, self.waited_s)
        self.close()
        if self._hang_up:
            self._hang_up()

    def close(self) -> None:
        self._every.size_bytes -= self.size_bytes
        self._every.waiting.discard(self)
        self._is_closed, self.size_bytes = True, 0

    def _set(self, part: Part, size_bytes: int) -> None:
        if not self._is_closed:
            more_bytes = size_bytes - self._parts.get(part, 0)
            self._parts[part] = size_bytes
            self.size_bytes += more_bytes
            self._every.size_bytes += more_bytes
