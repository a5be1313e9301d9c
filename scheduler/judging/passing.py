"""Whether an answer passes. The commands use this too, so it imports nothing that is slow."""

from collections.abc import Sequence

DEFAULT_THRESHOLD = 0.5


def tested_probability(kind: str, probabilities: Sequence[float], at_least: int | None) -> float:
    """The probability that a threshold applies to. `kind` is the question's type."""
    if kind == "noul":
        return probabilities[0]
    if kind == "choice":
        return max(probabilities)
    return sum(probabilities[-1 if at_least is None else at_least :])


def passes(
    kind: str, probabilities: Sequence[float], at_least: int | None, threshold: float | None = None
) -> bool:
    """With no threshold, a choice always passes."""
    if threshold is None:
        threshold = 0 if kind == "choice" else DEFAULT_THRESHOLD
    return tested_probability(kind, probabilities, at_least) >= threshold
