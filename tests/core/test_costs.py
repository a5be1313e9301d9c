import pytest

from scheduler.core.costs import Costs
from scheduler.core.tasks import Task, Usage


def test_the_first_measurement_replaces_the_guess_and_later_ones_move_it():
    costs = Costs().after_load(7)
    assert costs.expected_load_s == 7
    assert 6 < costs.after_load(5).load_s < 7


def test_one_slow_load_counts_for_little_whether_it_comes_first_or_last():
    assert Costs().after_load(3).after_load(300).load_s < 4
    assert Costs().after_load(300).after_load(3).load_s < 6


def test_short_prompts_do_not_make_a_model_look_slow():
    costs = Costs(prefill_tokens_per_s=1000)
    assert costs.after_run(Usage(12, 30, 0.1)).prefill_tokens_per_s == 1000


def test_rates_come_from_what_was_computed_not_from_what_was_reused():
    costs = Costs().after_run(Usage(215, 2000, 1, 31, 2))
    assert (costs.prefill_tokens_per_s, costs.decode_tokens_per_s) == (215, 15)
    assert costs.after_run(Usage(1, 2000, 0.1)) == costs


def test_a_huge_cap_on_tokens_is_not_taken_for_the_length_of_the_reply():
    costs = Costs().after_run(Usage(200, 0, 1, 31, 2))
    task = Task(1, "", "A", prompt_tokens=200, decode_tokens=13_384)
    assert costs.run_s(task) == pytest.approx(1 + 31 / 15)
