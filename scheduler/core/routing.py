"""Which model answers a request. The daemon and the simulator both go by these rules.

A judgment meets them in this order: `route_before_reading`; if that leaves it open, `route_read`
for each question; and for those that are bound for the judge, `routes_kept_from_judge`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from scheduler.core.actions import Reason, Why
from scheduler.core.models import ModelState
from scheduler.core.policy import AUTO_NAMES, Policy
from scheduler.core.tasks import Task
from scheduler.core.view import SeatView
from scheduler.errors import Fault


class Role(StrEnum):
    NAMED = "named"
    GENERATOR = "generator"
    JUDGE = "judge"


@dataclass(frozen=True, slots=True)
class Route:
    """Who answers, and why."""

    role: Role
    why: Why
    is_second_best: bool = False
    reloads_generator: bool = False  # once the answer is given


@dataclass(frozen=True, slots=True)
class RoutingRule:
    """When one question goes to the judge. The defaults are guesses, which a lesson replaces."""

    close_log_odds: float = 1.0
    least_label_mass: float = 0.5
    asks_judge: bool = True
    judge_is_no_worse: bool = False
    threshold_fits_judge: bool = True


class RoutedQuestion(Protocol):
    """What routing needs to know of a question, which is never its text."""

    rule: RoutingRule

    def why_judge_cannot_answer(self) -> Why | None: ...

    def task_on(self, model: str) -> Task:
        """The task that its first read would be."""


def first_model(asked_for: str, policy: Policy) -> str:
    """The model that writes a text, or that is read first."""
    if asked_for not in AUTO_NAMES:
        return asked_for
    return policy.generator or policy.judge or asked_for


def route_to_first_model(asked_for: str, policy: Policy) -> Route:
    if asked_for not in AUTO_NAMES:
        return Route(Role.NAMED, Why(Reason.NAMED))
    return Route(Role.GENERATOR if policy.generator else Role.JUDGE, Why(Reason.ONLY_MODEL))


def route_before_reading(
    asked_for: str, questions: Collection[RoutedQuestion], seat: SeatView
) -> Route | None:
    """The route of a whole request, or None if the generator's reads have to decide.

    A resident judge goes first only to save the deadline, or to save a load at no loss.
    """
    generator, judge = seat.policy.generator, seat.policy.judge
    if asked_for not in AUTO_NAMES or generator is None:
        return route_to_first_model(asked_for, seat.policy)
    if judge is None or seat.state(judge) is not ModelState.RESIDENT:
        return None
    if any(not one.rule.threshold_fits_judge or one.why_judge_cannot_answer() for one in questions):
        return None
    is_no_worse = all(one.rule.judge_is_no_worse for one in questions)
    if is_no_worse and seat.state(generator) is ModelState.ABSENT:
        return Route(Role.JUDGE, Why(Reason.JUDGE_NO_WORSE))
    first = next(iter(questions))
    why = seat.why_refused(first.task_on(generator))
    if why and why.reason is Reason.DEADLINE and not seat.why_refused(first.task_on(judge)):
        return Route(Role.JUDGE, why, is_second_best=True, reloads_generator=True)
    return None


def route_read(margin_log_odds: float, label_mass: float, rule: RoutingRule) -> Route:
    """The generator's read stands, unless it is in doubt and the judge's answer would be of use."""
    if not rule.asks_judge:
        return Route(Role.GENERATOR, Why(Reason.JUDGE_NO_BETTER))
    if label_mass < rule.least_label_mass:
        doubt = Why(Reason.LOW_LABEL_MASS, label_mass=label_mass, least=rule.least_label_mass)
    elif margin_log_odds <= rule.close_log_odds:
        doubt = Why(Reason.CLOSE_CALL, margin_log_odds=margin_log_odds, width=rule.close_log_odds)
    else:
        return Route(Role.GENERATOR, Why(Reason.CLEAR))
    # A threshold is never applied to a scale that it was not set for.
    return Route(Role.JUDGE if rule.threshold_fits_judge else Role.GENERATOR, doubt)


def routes_kept_from_judge(
    questions: Mapping[str, RoutedQuestion], seat: SeatView, known: Mapping[str, Why] = {}
) -> dict[str, Route]:
    """Of the questions that are bound for the judge, those that stay with the generator.

    `known` has those that `judge_context.py` and `judge_loads.py` have ruled out.
    """
    if (judge := seat.policy.judge) is None:
        return dict.fromkeys(questions, _second_best(Why(Reason.NO_JUDGE)))
    kept = {name: why for name, one in questions.items() if (why := one.why_judge_cannot_answer())}
    kept |= known
    rest = [name for name in questions if name not in kept]
    if rest and (
        why := seat.why_held_up(judge) or seat.why_refused(questions[rest[0]].task_on(judge))
    ):
        kept |= dict.fromkeys(rest, why)
    return {name: _second_best(why) for name, why in kept.items()}


def route_after_judge_failed(fault: Fault, why: Why | None = None) -> Route:
    """`why` is given where the failure came with numbers."""
    reasons = {
        Fault.DEADLINE: Reason.DEADLINE,
        Fault.NO_ROOM: Reason.NO_ROOM,
        Fault.PROMPT_TOO_LONG: Reason.TOO_LONG_FOR_JUDGE,
    }
    return _second_best(why or Why(reasons.get(fault, Reason.JUDGE_FAILED)))


def _second_best(why: Why) -> Route:
    return Route(Role.GENERATOR, why, is_second_best=True)
