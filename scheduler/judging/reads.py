"""A read is one prefill, and the probability of each label at the next position."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scheduler.judging.prompt import Prompt

Label = tuple[str, ...]  # its spellings


@dataclass(frozen=True, slots=True)
class Head:
    """A linear map from one layer's hidden state, scaled to length 1, to the options' scores."""

    layer: int  # counted from 1; the pass stops there
    layers: int
    weights: bytes  # little-endian float32, a row for each option
    offsets: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Read:
    prompt: Prompt
    labels: tuple[Label, ...]
    head: Head | None = None  # read in place of the labels
    shows_hidden: bool = False

    @property
    def depth_share(self) -> float:
        return min(1, self.head.layer / max(1, self.head.layers)) if self.head else 1


@dataclass(frozen=True, slots=True)
class Hidden:
    """What a head can be fitted on."""

    layers: int
    states: Mapping[int, bytes]  # by layer, as a head takes them: little-endian float32


@dataclass(frozen=True, slots=True)
class Reading:
    log_probabilities: tuple[float, ...]  # of each label, over the whole vocabulary
    # For each label that the engine could not see: the most that its log-probability can be.
    bounds: Mapping[int, float] = field(default_factory=dict)
    hidden: Hidden | None = None

    @property
    def mass(self) -> float:
        scores = enumerate(self.log_probabilities)
        return sum(math.exp(score) for label, score in scores if label not in self.bounds)


def softmax(scores: Sequence[float], temperature: float = 1) -> list[float]:
    top = max(scores)
    weights = [math.exp((score - top) / temperature) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]
