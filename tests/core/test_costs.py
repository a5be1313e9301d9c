import pytest

from scheduler.core.costs import Costs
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
    task = Task(1, "", "A", prompt_tokens=200, decode_tokens=13_384)
    assert costs.run_s(task) == pytest.approx(1 + 31 / 15)
