import pytest

from scheduler.core.actions import Reason, Why
from scheduler.core.costs import Costs
from scheduler.core.routing import AskJudge, Keep, RoutingRule, doubt, route
from scheduler.core.tasks import Task, Usage


def test_the_first_measurement_replaces_the_guess_and_later_ones_move_it():
    costs = Costs().after_load(7)
    assert costs.expected_load_s == 7
    assert 5 < costs.after_load(1).load_s < 7


def test_rates_come_from_what_was_computed_not_from_what_was_reused():
    costs = Costs().after_run(Usage(215, 2000, 1, 31, 2))
    assert (costs.prefill_tokens_per_s, costs.decode_tokens_per_s) == (215, 15)
    assert costs.after_run(Usage(1, 2000, 0.1)) == costs


def test_a_huge_cap_on_tokens_is_not_taken_for_the_length_of_the_reply():
    costs = Costs().after_run(Usage(200, 0, 1, 31, 2))
    task = Task(1, "", "A", prompt_tokens=200, output_tokens=13_384)
    assert costs.run_s(task) == pytest.approx(1 + 31 / 15)


@pytest.mark.parametrize(
    ("margin", "mass", "fits", "obstacle", "expected"),
    [
        (2.0, 0.9, True, None, (Keep, Reason.CLEAR, False)),
        (2.0, 0.9, True, Reason.PRESSURE, (Keep, Reason.CLEAR, False)),
        (0.9, 0.9, True, None, (AskJudge, Reason.CLOSE_CALL, False)),
        (2.0, 0.4, True, None, (AskJudge, Reason.LOW_LABEL_MASS, False)),
        (0.9, 0.9, False, None, (Keep, Reason.CLOSE_CALL, False)),
        (2.0, 0.4, False, None, (Keep, Reason.LOW_LABEL_MASS, True)),
        (0.9, 0.9, True, Reason.DEADLINE, (Keep, Reason.DEADLINE, True)),
    ],
)
def test_routing(margin, mass, fits, obstacle, expected):
    why = doubt(margin, mass, RoutingRule())
    chosen = route(
        why, RoutingRule(), threshold_fits_judge=fits, obstacle=obstacle and Why(obstacle)
    )
    assert (type(chosen), chosen.why.reason, getattr(chosen, "degraded", False)) == expected
