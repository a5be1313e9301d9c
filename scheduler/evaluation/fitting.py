"""Fits calibrations and heads, and predicts each row from the others."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler

from scheduler.evaluation.metrics import Array, Rows
from scheduler.judging.lessons import LEAST_PROBABILITY, Calibration

FOLDS = 5
# Spreads of the priors, on standardised scores. Many options have few rows each.
SLOPE_SPREAD, TWO_OFFSETS_SPREAD, MANY_OFFSETS_SPREAD = 5, 3, 1
HEAD_INVERSE_PENALTY = 0.03
LEAST_TARGET_SHARE = 0.01
UNSEEN_OPTION_SCORE = -30

Predictor = Callable[[Array], Array]
Fitter = Callable[[Array, Array], Predictor]


def fit_calibration(probabilities: Array, targets: Array) -> Calibration:
    """Platt's scaling, for any number of options and for targets that are probabilities."""
    scores = np.log(np.maximum(probabilities, LEAST_PROBABILITY))
    scores -= scores.mean(axis=1, keepdims=True)
    centre = scores.mean(axis=0)
    spread = (scores - centre).std() or 1
    standard, options = (scores - centre) / spread, targets.shape[1]
    offsets_spread = TWO_OFFSETS_SPREAD if options == 2 else MANY_OFFSETS_SPREAD
    precisions = 1 / np.array([SLOPE_SPREAD, *[offsets_spread] * options]) ** 2

    def loss(values: Array) -> tuple[float, Array]:
        logs = log_softmax(values[0] * standard + values[1:], axis=1)
        misses = np.exp(logs) - targets
        slopes = np.array([(misses * standard).sum(), *misses.sum(axis=0)])
        prior = precisions @ values**2 / 2
        return prior - (targets * logs).sum(), slopes + precisions * values

    slope, *offsets = minimize(loss, np.zeros(options + 1), jac=True, method="L-BFGS-B").x
    return Calibration(slope=slope / spread, offsets=tuple(offsets - slope * centre / spread))


def calibrator(probabilities: Array, targets: Array) -> Predictor:
    calibration = fit_calibration(probabilities, targets)
    return lambda others: np.array([calibration.apply(row) for row in others.tolist()])


def fit_head(states: Array, targets: Array) -> tuple[Array, Array]:
    """Weights, a row for each option, and offsets."""
    weights = np.zeros((targets.shape[1], states.shape[1]))
    offsets = np.full(targets.shape[1], float(UNSEEN_OPTION_SCORE))
    rows, options = np.nonzero(targets >= np.minimum(LEAST_TARGET_SHARE, targets.max(1)[:, None]))
    if len(seen := np.unique(options)) == 1:
        offsets[seen] = 0
        return weights, offsets
    scaler = StandardScaler().fit(states)
    with warnings.catch_warnings(action="ignore"):  # of many options with few rows each
        model = LogisticRegression(C=HEAD_INVERSE_PENALTY, max_iter=300).fit(
            scaler.transform(states)[rows], options, sample_weight=targets[rows, options]
        )
    offsets[seen] = 0
    fitted = seen[-len(model.coef_) :]  # of two options, only the second has a row
    weights[fitted] = model.coef_ / scaler.scale_
    offsets[fitted] = model.intercept_ - weights[fitted] @ scaler.mean_
    return weights, offsets


def head_predictor(states: Array, targets: Array) -> Predictor:
    weights, offsets = fit_head(states, targets)
    return lambda others: softmax(others @ weights.T + offsets, axis=1)


def folds(truth: Rows, groups: Rows, seed: int = 0) -> Iterator[tuple[Rows, Rows]]:
    is_even = np.bincount(truth)[np.unique(truth)].min() >= FOLDS
    kind = StratifiedGroupKFold if is_even else GroupKFold
    yield from kind(FOLDS, shuffle=True, random_state=seed).split(truth, truth, groups)


def out_of_fold(fit: Fitter, inputs: Array, targets: Array, truth: Rows, groups: Rows) -> Array:
    predicted = np.empty_like(targets)
    for known, unknown in folds(truth, groups):
        if len(unknown):
            predicted[unknown] = fit(inputs[known], targets[known])(inputs[unknown])
    return predicted
