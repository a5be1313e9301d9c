"""Turns tokens' bytes into text that is safe to send: whole characters, and no stop string."""

import codecs
from collections import deque

from scheduler.engines.work import TokenOdds


class TextStream:
    """Collects a generation's bytes, and gives out the text that is final."""

    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = stops
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._pending = ""
        self._sent = 0
        self._odds: deque[tuple[int, TokenOdds]] = deque()  # with where each token's text starts
        self.stopped = False

    def add(self, piece: bytes, odds: TokenOdds | None) -> None:
        if odds:
            self._odds.append((self._sent + len(self._pending), odds))
        self._pending += self._decoder.decode(piece)
        if found := [at for stop in self._stops if (at := self._pending.find(stop)) >= 0]:
            self._pending, self.stopped = self._pending[: min(found)], True

    def take(self, *, last: bool) -> tuple[str, tuple[TokenOdds, ...]]:
        """Holds back an ending that may yet grow into a stop string."""
        pending = self._pending
        starts = (at for at in range(len(pending)) if self._may_become_stop(pending[at:]))
        end = len(pending) if last else next(starts, len(pending))
        self._pending = pending[end:]
        self._sent += end
        odds = []
        while self._odds and (self._odds[0][0] < self._sent or (last and not self.stopped)):
            odds.append(self._odds.popleft()[1])
        return pending[:end], tuple(odds)

    def _may_become_stop(self, ending: str) -> bool:
        return any(stop.startswith(ending) for stop in self._stops)
