"""Spares close calls the two switches to a judge that has just failed to load."""

import math

from scheduler.core.actions import Reason, Why

FIRST_PAUSE_S = 15
LONGEST_PAUSE_S = 120
FORGOTTEN_AFTER_S = 600


class JudgeLoads:
    """The pause doubles with each failure in a row."""

    def __init__(self) -> None:
        self._failures, self._pause_s, self._until_s = 0, 0, -math.inf

    def why_not_tried(self, now_s: float) -> Why | None:
        if now_s >= self._until_s:
            return None
        return Why(
            Reason.JUDGE_NOT_LOADING, failures=self._failures, retry_in_s=self._until_s - now_s
        )

    def failed(self, now_s: float) -> None:
        if now_s < self._until_s:  # one more job has heard of the same failure
            return
        if now_s > self._until_s + FORGOTTEN_AFTER_S:
            self._failures = self._pause_s = 0
        self._failures += 1
        self._pause_s = min(2 * self._pause_s or FIRST_PAUSE_S, LONGEST_PAUSE_S)
        self._until_s = now_s + self._pause_s

    def loaded(self) -> None:
        self._until_s = -math.inf
