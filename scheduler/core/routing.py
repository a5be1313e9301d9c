"""Who answers an `auto` judgment, once the generator has been read."""

from dataclasses import dataclass

from scheduler.core.actions import Reason, Why

AUTO_NAMES = ("auto", "jev-latest")  # the second is the System One SDK's default


@dataclass(frozen=True, slots=True)
class RoutingRule:
    """What is known about a question. The defaults are guesses for an untaught one."""

    threshold: float = 0.5
    close_log_odds: float = 1.0
    least_label_mass: float = 0.5
    asks_judge: bool = True


@dataclass(frozen=True, slots=True)
class Keep:
    why: Why
    degraded: bool = False


@dataclass(frozen=True, slots=True)
class AskJudge:
    why: Why


def doubt(margin_log_odds: float, label_mass: float, lesson: RoutingRule) -> Why | None:
    """Why a read should not stand by itself, if there is a reason."""
    if label_mass < lesson.least_label_mass:
        return Why(Reason.LOW_LABEL_MASS, label_mass=label_mass, least=lesson.least_label_mass)
    if margin_log_odds <= lesson.close_log_odds:
        return Why(Reason.CLOSE_CALL, margin_log_odds=margin_log_odds, width=lesson.close_log_odds)
    return None


def route(
    doubted: Why | None, lesson: RoutingRule, *, threshold_fits_judge: bool, obstacle: Why | None
) -> Keep | AskJudge:
    """A threshold is never applied to a scale that it was not set for."""
    if not lesson.asks_judge:
        return Keep(Why(Reason.JUDGE_NO_BETTER))
    if doubted is None:
        return Keep(Why(Reason.CLEAR))
    if not threshold_fits_judge:
        return Keep(doubted, degraded=doubted.reason is Reason.LOW_LABEL_MASS)
    if obstacle is not None:
        return Keep(obstacle, degraded=True)
    return AskJudge(doubted)
