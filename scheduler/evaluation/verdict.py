"""Whether the judge is worth loading, against a margin that was fixed beforehand."""

from enum import StrEnum

import numpy as np

from scheduler.aliases import Json
from scheduler.evaluation.intervals import Interval
from scheduler.evaluation.metrics import Rows, Scale
from scheduler.evaluation.study import Study

# With fewer, a bootstrap interval is too narrow to be believed.
LEAST_GROUPS = 30
LEAST_OF_A_CLASS = 8


class Worth(StrEnum):
    YES = "judge_is_better"
    NO = "generator_is_enough"
    UNKNOWN = "cannot_tell"


def has_enough(scale: Scale, truth: Rows, groups: Rows) -> bool:
    rarest = min(len(set(groups[truth == one].tolist())) for one in np.unique(truth))
    return len(set(groups.tolist())) >= LEAST_GROUPS and (
        scale.is_choice or rarest >= LEAST_OF_A_CLASS
    )


def worth(gain: Interval, margin: float) -> Worth:
    if gain.high < margin:
        return Worth.NO
    return Worth.YES if gain.low > 0 and gain.value > margin else Worth.UNKNOWN


def verdict(
    study: Study,
    systems: Json,
    gain: Interval | None,
    is_taught: bool,
    chance: Interval,
    enough: bool,
) -> dict[str, str]:
    measure, outcome = study.scale.measure, Worth.UNKNOWN
    if not enough:
        sentence = (
            f"Cannot tell: that takes {LEAST_GROUPS} independent rows, and {LEAST_OF_A_CLASS} of "
            "each outcome."
        )
    elif gain is None:
        sentence = "Cannot tell: there is no judge that answers this question."
    else:
        outcome = worth(gain, study.margin)
        opening = {
            Worth.YES: "The judge is worth loading",
            Worth.NO: "The judge is not worth loading",
            Worth.UNKNOWN: "Cannot tell without more rows",
        }[outcome]
        sentence = (
            f"{opening}: the judge's {measure} differs from the generator's "
            f"{'taught ' * is_taught}read by "
            f"{gain.value:+.3f} (95% interval {gain.low:+.3f} to {gain.high:+.3f}), and the margin "
            f"is {study.margin:g}"
        )
        if study.yardstick and study.yardstick == study.answerer.judge:
            sentence += "; the judge gave the labels, so this measures only how far they agree"
        elif all(system["quality"] <= chance.high for system in systems.values()):
            sentence += "; but no model does better than chance here"
        sentence += "."
    return {"outcome": outcome, "sentence": sentence}
