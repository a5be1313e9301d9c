"""Sets a lesson's threshold and the width of a close call, from rows predicted out of fold."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import cohen_kappa_score

from scheduler.evaluation.intervals import Interval, gains, qualities
from scheduler.evaluation.metrics import Array, Rows, Scale
from scheduler.evaluation.verdict import Worth, worth
from scheduler.judging.answers import ModelAnswer

STEPS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Plan:
    gain: Interval  # of the judge over the generator
    asks_judge: bool
    judge_is_no_worse: bool
    close_log_odds: float
    judge_share: float
    quality: float  # of `auto`


def best_threshold(scale: Scale, probabilities: Array, truth: Rows) -> float | None:
    """The middle one of those with the best kappa. A choice has none."""
    if scale.is_choice:
        return None
    kappas = np.array(
        [cohen_kappa_score(truth, scale.truth(probabilities, t)) for t in STEPS[1:-1]]
    )
    best = STEPS[1:-1][kappas >= kappas.max() - 1e-9]
    return round(float(best[len(best) // 2]), 2)


def plan(
    scale: Scale,
    generator: Array,
    judge: Array,
    truth: Rows,
    groups: Rows,
    threshold: float | None,
    margin: float,
) -> Plan:
    """The narrowest width from which on `auto` stays within the margin of always asking."""
    free, asked = (scale.merits(found, truth) for found in (generator, judge))
    [gain] = gains(scale, [(asked, free)], truth, groups)
    own_quality, judges_quality = qualities(scale, np.array([free, asked]), truth)
    if worth(gain, margin) is not Worth.YES:
        return Plan(gain, False, gain.low > -margin, 0, 0, float(own_quality))
    answers = (ModelAnswer(scale.question, tuple(row), 1) for row in generator.tolist())
    margins = np.array([one.margin_log_odds(threshold, scale.at_least) for one in answers])
    widths = np.quantile(margins, STEPS, method="higher")
    routed = qualities(scale, np.where(margins <= widths[:, None], asked, free), truth)
    too_narrow = np.flatnonzero(routed < judges_quality - margin)
    step = too_narrow[-1] + 1 if len(too_narrow) else 0
    share = float((margins <= widths[step]).mean())
    return Plan(gain, True, True, float(widths[step]), share, float(routed[step]))
