"""How long to keep an idle model for its next request while others wait.

Agents send one request at a time. Without lingering, two of them would cause a switch each.
"""

import math
from collections import deque

REMEMBERED_GAPS = 16
JITTER_SHARE = 0.25
JITTER_S = 0.02


class Gaps:
    """The pauses between one model's queue running empty and its next request."""

    def __init__(self) -> None:
        self._gaps_s: deque[float] = deque(maxlen=REMEMBERED_GAPS)
        self.empty_since_s: float | None = None

    def ran_empty(self, now_s: float) -> None:
        self.empty_since_s = now_s

    def request_came(self, now_s: float) -> None:
        if self.empty_since_s is not None:
            self._gaps_s.append(now_s - self.empty_since_s)
            self.empty_since_s = None

    def another_model_answered(self) -> None:
        """A request that follows may have been waiting for that answer: no linger catches it."""
        self.request_came(math.inf)

    def worth_waiting_s(self, round_trip_s: float, waiters: int) -> float:
        """The wait with the best expected gain. Catching a request saves a switch each way."""
        gaps_s = sorted(self._gaps_s)
        best_gain_s = best_s = caught_s = 0.0
        for caught, gap_s in enumerate(gaps_s, start=1):
            if gap_s > round_trip_s:
                break
            caught_s += gap_s
            waited_s = caught_s + (len(gaps_s) - caught) * gap_s
            gain_s = caught * round_trip_s - waiters * waited_s
            if gain_s > best_gain_s:
                best_gain_s, best_s = gain_s, gap_s * (1 + JITTER_SHARE) + JITTER_S
        return best_s
