"""Chooses a head's layer on some rows, and decides on the others whether to adopt it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from scheduler.evaluation import fitting
from scheduler.evaluation.intervals import Interval, gains, qualities
from scheduler.evaluation.metrics import Array, Rows, Scale

CHECKING_FOLDS = 2


@dataclass(frozen=True)
class Trial:
    layer: int
    by_layer: dict[int, float]  # cross-validated, on the rows that chose
    checking_rows: int
    quality: float
    gain: Interval  # over the calibrated plain read
    is_adopted: bool


def try_head(
    scale: Scale,
    states: Mapping[int, Array],
    plain: Array,
    targets: Array,
    groups: Rows,
    margin: float,
) -> Trial:
    """The layer is the earliest within the margin of the best.

    To be adopted, the head must beat both the plain read and guessing, each at a risk of 2.5%.
    """
    truth = scale.truth(targets)
    parts = islice(fitting.folds(truth, groups), CHECKING_FOLDS)
    checks = np.concatenate([unknown for _, unknown in parts])
    chooses = np.setdiff1d(np.arange(len(truth)), checks)

    def quality(probabilities: Array, rows: Rows) -> float:
        merits = scale.merits(probabilities, truth[rows])
        return float(np.nan_to_num(qualities(scale, merits[None], truth[rows])[0]))

    known = targets[chooses], truth[chooses], groups[chooses]
    by_layer = {
        layer: quality(fitting.out_of_fold(fitting.head_predictor, own[chooses], *known), chooses)
        for layer, own in sorted(states.items())
    }
    best = max(by_layer.values())
    layer = next(layer for layer, found in by_layer.items() if found >= best - margin)
    head = fitting.head_predictor(states[layer][chooses], known[0])(states[layer][checks])
    read = fitting.calibrator(plain[chooses], known[0])(plain[checks])
    guess = np.tile(known[0].mean(axis=0), (len(checks), 1))
    own, *rivals = (scale.merits(found, truth[checks]) for found in (head, read, guess))
    over = gains(scale, [(own, rival) for rival in rivals], truth[checks], groups[checks])
    is_adopted = all(gain.low > 0 for gain in over)
    return Trial(layer, by_layer, len(checks), quality(head, checks), over[0], is_adopted)
