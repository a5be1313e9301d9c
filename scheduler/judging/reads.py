"""A read is one prefill, and the probability of each label at the next position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scheduler.judging.prompt import Prompt

Label = tuple[str, ...]  # its spellings


@dataclass(frozen=True, slots=True)
class Read:
    prompt: Prompt
    labels: tuple[Label, ...]


@dataclass(frozen=True, slots=True)
class Reading:
    log_probabilities: tuple[float, ...]  # of each label, over the whole vocabulary

    @property
    def mass(self) -> float:
        return sum(map(math.exp, self.log_probabilities))


def softmax(scores: Sequence[float], temperature: float = 1) -> list[float]:
    top = max(scores)
    weights = [math.exp((score - top) / temperature) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]
