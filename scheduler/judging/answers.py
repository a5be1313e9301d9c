"""From the options' probabilities to what a caller is told."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.engines.work import Head, Hidden
from scheduler.errors import Fault, HotseatError
from scheduler.judging.passing import DEFAULT_THRESHOLD, tested_probability
from scheduler.judging.questions import ChoiceQuestion, Question

# With less than this on the labels, the model was about to say something else altogether.
LEAST_TRUSTED_MASS = 0.01


class PromptLength(NamedTuple):
    tokens: int = 0  # 0 if the engine did not count them
    characters: int = 0


@dataclass(frozen=True, slots=True)
class ModelAnswer:
    """One model's probabilities for one question's options."""

    question: Question
    probabilities: tuple[float, ...]  # in the order of the question's options
    label_mass: float
    # For each option whose label was not seen: how much greater its log-odds could be.
    slack: Mapping[int, float] = field(default_factory=dict)
    hidden: Hidden | None = None
    head: Head | None = None
    longest_prompt: PromptLength = field(default_factory=PromptLength)  # of its first round

    def upper_bounds(self) -> dict[int, float]:
        return {
            option: softmax([_log_odds(self.probabilities[option]) + more, 0])[0]
            for option, more in sorted(self.slack.items())
        }

    @property
    def likeliest(self) -> int:
        return self.probabilities.index(max(self.probabilities))

    @property
    def score(self) -> float:
        return sum(level * share for level, share in enumerate(self.probabilities))

    @property
    def confidence(self) -> float:
        count, mode = len(self.probabilities), self.likeliest
        if count == 1:
            return 1
        if isinstance(self.question, ChoiceQuestion):
            return (self.probabilities[mode] - 1 / count) / (1 - 1 / count)
        spread = sum(share * abs(level - mode) for level, share in enumerate(self.probabilities))
        even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
        return max(0, 1 - spread / even_spread)

    def margin_log_odds(self, threshold: float | None, at_least: int | None) -> float:
        """How far the verdict is from turning: from the threshold, or from the runner-up."""
        if len(self.probabilities) == 1:
            return math.inf
        margins = []
        if isinstance(self.question, ChoiceQuestion):
            second, first = sorted(self.probabilities)[-2:]
            margins.append(_log_odds(first / (first + second)))
        elif threshold is None:
            threshold = DEFAULT_THRESHOLD
        if threshold is not None:
            tested = tested_probability(self.question.type, self.probabilities, at_least)
            margins.append(abs(_log_odds(tested) - _log_odds(threshold)))
        return min(margins)


def softmax(scores: Sequence[float], temperature: float = 1) -> list[float]:
    top = max(scores)
    weights = [math.exp((score - top) / temperature) for score in scores]
    if math.isnan(total := sum(weights)):
        raise HotseatError(Fault.UNTRUSTED_READ, "The scores are too large to give probabilities.")
    return [weight / total for weight in weights]


def _log_odds(probability: float) -> float:
    probability = min(max(probability, 1e-12), 1 - 1e-12)
    return math.log(probability / (1 - probability))
