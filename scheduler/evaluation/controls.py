"""What a model has to beat to be worth anything, and how much its reads move by themselves."""

import re
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from scheduler.aliases import Json
from scheduler.evaluation.dataset import Example
from scheduler.evaluation.intervals import Interval, qualities
from scheduler.evaluation.metrics import CONFIDENCE, Array, Rows, Scale
from scheduler.judging.templates import as_text

SHUFFLES = 200


def _words(*contents: object) -> set[str]:
    text = " ".join(as_text(content) for content in contents if content)
    return set(re.findall(r"[^\W_]+", text.casefold())) - set(ENGLISH_STOP_WORDS)


def word_overlap(scale: Scale, examples: Sequence[Example], truth: Rows) -> Array:
    """Merits from the share of the question's words, or of each option's, that the state has."""
    options = [_words(*option) for option in scale.question.options()]

    def shares(example: Example) -> list[float]:
        state = _words(example.state)
        asked = [_words(example.asked(scale.question).instructions)]
        return [
            len(state & own) / (len(own) or 1) for own in (options if scale.is_choice else asked)
        ]

    found = np.array(list(map(shares, examples)))
    return scale.merits(found, truth) if scale.is_choice else found[:, 0]


def shuffled(scale: Scale, probabilities: Array, truth: Rows) -> Interval:
    """The quality that these answers reach by luck."""
    rng = np.random.default_rng(0)
    wrong = (rng.permutation(truth) for _ in range(SHUFFLES))
    found = [qualities(scale, scale.merits(probabilities, one)[None], one)[0] for one in wrong]
    low, high = np.quantile(found, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Interval(float(np.mean(found)), float(low), float(high))


def noise(scale: Scale, first: Array, second: Array, thresholds: Sequence[float]) -> Json:
    shifts = np.abs(first - second).max(axis=1)
    flips = {
        "choice" if scale.is_choice else f"{threshold:g}": int(
            (scale.truth(first, threshold) != scale.truth(second, threshold)).sum()
        )
        for threshold in thresholds
    }
    return {
        "rows": len(shifts),
        "mean_shift": float(shifts.mean()),
        "largest_shift": float(shifts.max()),
        "flips": flips,
    }
