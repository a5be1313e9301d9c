"""Some hours of what `python -m benchmarks.mac_days` runs for a hundred days."""

import pytest

from tests.support.mac_day import HARMS, MacDay, thrash


@pytest.mark.parametrize("seed", range(6))
def test_the_agent_comes_to_no_harm_on_a_busy_mac(seed):
    seen = MacDay(seed, hours=2).live()
    assert seen["jobs"] > 100 and seen["seconds in hold"] == 0
    assert {name: seen[name] for name in HARMS} == dict.fromkeys(HARMS, 0)


def test_the_mac_comes_to_rest_above_normal_with_gigabytes_in_swap_and_still_asks_the_judge():
    day = MacDay(0, hours=2)
    day.close_call_share = 0.1
    seen = day.live()
    assert seen["seconds above NORMAL"] > 1800 and day.kernel.swap_used() > 5e9
    assert seen["loads"] >= 2 * seen["close calls"] > 0


@pytest.mark.parametrize("seed", [0, 3, 4, 17])
def test_real_thrashing_is_caught_within_ten_seconds(seed):
    catch = thrash(seed)
    assert 5 < catch.held_after_s <= 10
    assert catch.acted_after_s <= 10 or catch.phase == "silent prefill"
