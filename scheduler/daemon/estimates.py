"""Guesses a prompt's cost in tokens from its bytes, as only a worker can tokenise."""

from collections import deque
from collections.abc import Iterable

from scheduler.engines.work import USUAL_BYTES_PER_TOKEN, shared_length

NEWEST_WEIGHT = 0.2
# A template adds tokens that no byte accounts for. They swamp a short prompt's own.
LEAST_TELLING_BYTES = 256
FULLY_TELLING_BYTES = 2048


class TokenEstimator:
    """Learns one model's bytes per token, and remembers how its recent prompts began."""

    def __init__(self, prompts_kept: int) -> None:
        self._recent: deque[bytes] = deque(maxlen=prompts_kept)
        self._bytes_per_token = USUAL_BYTES_PER_TOKEN

    def new_tokens(self, text: bytes, depth_share: float, after: bytes | None = None) -> int:
        """Tokens' worth of computing, when it follows `after`, or else recent prompts."""
        earlier: Iterable[bytes] = self._recent if after is None else [after]
        shared = max((shared_length(text, other) for other in earlier), default=0)
        return round((len(text) - shared) * depth_share / self._bytes_per_token) + 1

    def learn(self, text: bytes, tokens: int, first_of_job: bool) -> None:
        if len(text) < LEAST_TELLING_BYTES:
            return
        if first_of_job:
            self._recent.append(text)
        if tokens:
            weight = NEWEST_WEIGHT * min(1, len(text) / FULLY_TELLING_BYTES)
            self._bytes_per_token += weight * (len(text) / tokens - self._bytes_per_token)
