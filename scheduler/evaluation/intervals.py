"""Paired bootstrap intervals. Rows that share a group are drawn together."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from scheduler.evaluation.metrics import CONFIDENCE, Array, Rows, Scale

RESAMPLES = 2000


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


def qualities(scale: Scale, merits: Array, truth: Rows) -> Array:
    """Of several systems at once, one to a row of `merits`. The AUC is Mann and Whitney's U, from
    ranks, as scikit-learn's own is twenty times too slow to resample.
    """
    if scale.is_choice:
        return np.asarray(merits.mean(axis=1))
    true = int(truth.sum())
    if not 0 < true < len(truth):
        return np.full(len(merits), np.nan)
    rank_sums = stats.rankdata(merits, axis=1) @ truth
    return np.asarray((rank_sums - true * (true + 1) / 2) / (true * (len(truth) - true)))


def bootstrap(statistic: Callable[[Rows], Array], groups: Rows, seed: int = 0) -> list[Interval]:
    """An interval for each number that the statistic gives for a selection of rows."""
    _, numbers = np.unique(groups, return_inverse=True)
    count, everyone = numbers.max() + 1, np.arange(len(groups))
    values = statistic(everyone)
    if count < 2:
        return [Interval(float(value), -1, 1) for value in values]

    def of_draw(drawn: Rows) -> Array:
        return statistic(np.repeat(everyone, np.bincount(drawn, minlength=count)[numbers]))

    with warnings.catch_warnings(action="ignore"):  # a draw of one class only has no AUC
        drawn = stats.bootstrap(
            (np.arange(count),),
            of_draw,
            n_resamples=RESAMPLES,
            batch=50,
            vectorized=False,
            method="percentile",
            rng=seed,
        ).bootstrap_distribution
    # A plain percentile interval is too narrow for few groups; this widens it as Student's t does.
    tail = stats.norm.cdf(
        np.sqrt(count / (count - 1)) * stats.t.ppf((1 - CONFIDENCE) / 2, count - 1)
    )
    lows, highs = np.nanquantile(drawn.reshape(len(values), -1), [tail, 1 - tail], axis=1)
    return [Interval(*map(float, one)) for one in zip(values, lows, highs, strict=True)]


def gains(
    scale: Scale, pairs: Sequence[tuple[Array, Array]], truth: Rows, groups: Rows, seed: int = 0
) -> list[Interval]:
    """For each pair of systems' merits, how much better the first is than the second."""
    merits = np.array(pairs).reshape(2 * len(pairs), -1)

    def statistic(rows: Rows) -> Array:
        found = qualities(scale, merits[:, rows], truth[rows])
        return found[::2] - found[1::2]

    return bootstrap(statistic, groups, seed)
