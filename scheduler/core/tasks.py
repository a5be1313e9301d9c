"""What the core queues. It never sees the text of a prompt."""

import math
from dataclasses import dataclass
from enum import StrEnum


class Priority(StrEnum):
    """How urgent a job is."""

    INTERACTIVE = "interactive"
    NORMAL = "normal"
    BACKGROUND = "background"

    @property
    def rank(self) -> int:
        """Lower goes first."""
        return _RANKS[self]


_RANKS = {priority: rank for rank, priority in enumerate(Priority)}


@dataclass(frozen=True, slots=True)
class Task:
    """One call to one model."""

    id: int
    job: str
    model: str
    priority: Priority = Priority.NORMAL
    deadline_at_s: float = math.inf
    prompt_tokens: int = 0  # estimated, less the prefix that is expected to be reused
    decode_tokens: int = 0  # at most. The first token comes out of the prefill, and is not one.


@dataclass(frozen=True, slots=True)
class Usage:
    """What a task has computed so far."""

    evaluated_tokens: int = 0
    reused_tokens: int = 0
    prefill_s: float = 0
    output_tokens: int = 0
    decode_s: float = 0
    depth_share: float = 1  # of the layers, where a read stops early

    @property
    def prompt_tokens(self) -> int:
        return self.evaluated_tokens + self.reused_tokens

    @property
    def compute_s(self) -> float:
        return self.prefill_s + self.decode_s

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.evaluated_tokens + other.evaluated_tokens,
            self.reused_tokens + other.reused_tokens,
            self.prefill_s + other.prefill_s,
            self.output_tokens + other.output_tokens,
            self.decode_s + other.decode_s,
        )
