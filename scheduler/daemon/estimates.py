"""Guesses a prompt's cost in tokens from its bytes, as only a worker can tokenise."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable

from scheduler.judging.prompt import Prompt

RECENT_PROMPTS = 16
USUAL_BYTES_PER_TOKEN = 4.0
NEWEST_WEIGHT = 0.2


def flatten(prompt: Prompt) -> bytes:
    return "\0".join(prompt.texts()).encode()


class Estimator:
    """For one model."""

    def __init__(self, reuses_prefixes: bool) -> None:
        self._recent: deque[bytes] = deque(maxlen=RECENT_PROMPTS)
        self._reuses_prefixes = reuses_prefixes
        self._bytes_per_token = USUAL_BYTES_PER_TOKEN

    def new_tokens(self, text: bytes, after: bytes | None = None) -> int:
        """Tokens to compute, when it follows `after`, or else recent prompts."""
        earlier: Iterable[bytes] = self._recent if after is None else [after]
        shared = max((_common_length(text, other) for other in earlier), default=0)
        return round((len(text) - shared * self._reuses_prefixes) / self._bytes_per_token) + 1

    def learn(self, text: bytes, tokens: int, *, first_of_job: bool) -> None:
        if first_of_job:
            self._recent.append(text)
        if tokens and text:
            self._bytes_per_token += NEWEST_WEIGHT * (len(text) / tokens - self._bytes_per_token)


def _common_length(first: bytes, second: bytes) -> int:
    view, lengths = memoryview(second), range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: not first.startswith(view[:length]))
