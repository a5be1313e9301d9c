"""How good a set of answers is. Probabilities and targets are arrays of rows by options."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn import metrics

from scheduler.aliases import Json
from scheduler.judging.questions import ChoiceQuestion, Question, YesNoQuestion

Array = NDArray[np.float64]
Rows = NDArray[np.intp]
BINS = 10
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Scale:
    """How a question's probabilities become a ranking and a verdict."""

    question: Question
    at_least: int | None = None

    @property
    def is_choice(self) -> bool:
        return isinstance(self.question, ChoiceQuestion)

    @property
    def measure(self) -> str:
        return "accuracy" if self.is_choice else "AUC"

    def score(self, probabilities: Array) -> Array:
        """What rows are ranked by: P(yes), or the expected level from 0 to 1."""
        if isinstance(self.question, YesNoQuestion):
            return probabilities[:, 0]
        return probabilities @ np.linspace(0, 1, probabilities.shape[1])

    def tested(self, probabilities: Array) -> Array:
        """What a threshold applies to."""
        if isinstance(self.question, YesNoQuestion):
            return probabilities[:, 0]
        if self.is_choice:
            return np.asarray(probabilities.max(axis=1))
        return np.asarray(probabilities[:, -1 if self.at_least is None else self.at_least :].sum(1))

    def truth(self, probabilities: Array, threshold: float = 0.5) -> Rows:
        if self.is_choice:
            return np.asarray(probabilities.argmax(axis=1))
        return (self.tested(probabilities) >= threshold).astype(np.intp)

    def merits(self, probabilities: Array, truth: Rows) -> Array:
        """For each row, what `quality` is made of: whether the choice was right, or the score."""
        if self.is_choice:
            return np.asarray(self.truth(probabilities) == truth, dtype=float)
        return self.score(probabilities)

    def quality(self, probabilities: Array, truth: Rows) -> float:
        merits = self.merits(probabilities, truth)
        return float(merits.mean() if self.is_choice else metrics.roc_auc_score(truth, merits))

    def errors(self, probabilities: Array, targets: Array) -> Array:
        if self.is_choice:
            return np.asarray(np.abs(probabilities - targets).sum(axis=1) / 2)
        return np.abs(self.score(probabilities) - self.score(targets))

    def squared_errors(self, probabilities: Array, truth: Rows) -> Array:
        """Their mean is the Brier score."""
        if self.is_choice:
            return np.asarray(((probabilities - np.eye(probabilities.shape[1])[truth]) ** 2).sum(1))
        return (self.tested(probabilities) - truth) ** 2


def summary(scale: Scale, probabilities: Array, targets: Array, threshold: float) -> Json:
    truth, stated = scale.truth(targets), scale.tested(probabilities)
    outcomes = scale.merits(probabilities, truth) if scale.is_choice else truth
    bins = np.minimum((stated * BINS).astype(int), BINS - 1)
    reliability = [
        {
            "stated": float(stated[bins == one].mean()),
            "observed": float(outcomes[bins == one].mean()),
            "rows": int((bins == one).sum()),
        }
        for one in np.unique(bins)
    ]
    gaps = sum(abs(one["stated"] - one["observed"]) * one["rows"] for one in reliability)
    return {
        "quality": scale.quality(probabilities, truth),
        "mean_error": float(scale.errors(probabilities, targets).mean()),
        "brier": float(scale.squared_errors(probabilities, truth).mean()),
        "calibration_error": gaps / len(truth),
        "kappa": float(metrics.cohen_kappa_score(truth, scale.truth(probabilities, threshold))),
        "reliability": reliability,
        "roc": None if scale.is_choice else _roc(truth, scale.score(probabilities)),
    }


def _roc(truth: Rows, scores: Array) -> dict[str, list[float]]:
    false_shares, true_shares, _ = metrics.roc_curve(truth, scores)
    kept = np.unique(np.linspace(0, len(false_shares) - 1, 200).round().astype(int))
    return {"false": false_shares[kept].tolist(), "true": true_shares[kept].tolist()}


def at_threshold(scale: Scale, probabilities: Array, truth: Rows, threshold: float) -> Json:
    """`lost_at_most` is the one-sided Clopper-Pearson bound on the share of true rows that fail."""
    counts = metrics.confusion_matrix(truth, scale.truth(probabilities, threshold), labels=[0, 1])
    (removed, let_through), (lost, kept) = counts.tolist()
    test = stats.binomtest(lost, lost + kept, alternative="less")
    return {
        "threshold": threshold,
        "precision": kept / (kept + let_through) if kept + let_through else None,
        "recall": kept / (kept + lost),
        "false_removed": removed / (removed + let_through),
        "lost": lost,
        "lost_at_most": float(test.proportion_ci(CONFIDENCE, method="exact").high),
    }
