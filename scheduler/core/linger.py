"""How long to keep an idle model for its next request while others wait.

Agents send one request at a time. Without lingering, two of them would cause a switch each.
"""

import math
from collections import defaultdict, deque

from scheduler.core.queue import TaskState
from scheduler.core.tasks import Priority, Task

REMEMBERED_GAPS = 16
JITTER_SHARE = 0.25
JITTER_S = 0.02


class RequestGaps:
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


class Linger:
    """Learns the gaps between each model's requests, and says how long to wait for the next."""

    def __init__(self) -> None:
        self.last: TaskState | None = None  # the task that had the seat last
        self._gaps: defaultdict[str, RequestGaps] = defaultdict(RequestGaps)
        self._refused_job: str | None = None

    def arrived(self, task: Task, now_s: float, *, refused: bool) -> None:
        gaps = self._gaps[task.model]
        if task.job != self._refused_job:  # one request's questions are not a client coming back
            gaps.request_came(now_s)
        if refused:
            self._refused_job = task.job
            gaps.ran_empty(now_s)

    def served(self, entry: TaskState, now_s: float, *, more_wait: bool) -> None:
        self.last = entry
        for model, gaps in self._gaps.items():
            if model != entry.task.model:
                gaps.another_model_answered()
        if not more_wait:
            self._gaps[entry.task.model].ran_empty(now_s)

    def wait_s(self, waiting: Priority, round_trip_s: float, waiters: int) -> float:
        """How long the last task's model may sit idle while work of this priority waits."""
        assert self.last is not None
        advantage = waiting.rank - self.last.task.priority.rank
        if self.last.loads_only:  # give the caller that it was loaded for a chance to come back
            return round_trip_s if advantage > 0 else 0
        if advantage < 0:
            return 0
        gaps = self._gaps[self.last.task.model]
        return gaps.worth_waiting_s(round_trip_s, 1 if advantage else waiters)
