import random
from itertools import permutations

import pytest

from scheduler.core.routing import RoutingRule
from scheduler.simulation import orders
from scheduler.simulation.compare import PEERS, ROUTED, compare
from scheduler.simulation.costs import load_profile
from scheduler.simulation.optimum import least_waiting_s
from scheduler.simulation.workloads import BUILT_IN, CLIENT_GAP_S, Request, Workload
from tests.support.daemons import failure

M1 = load_profile("m1-16gb")
GENERATOR, JUDGE = M1.generator, M1.judge


def brute_force_s(workload):
    lines = [[r for r in workload.requests if r.model == model] for model in (GENERATOR, JUDGE)]
    lines.append(workload.sweep)

    def waiting_s(order):
        now_s, resident, total_s, sweep_at_s = 0, GENERATOR, 0, None
        remaining = list(map(iter, lines))
        for index in order:
            request = next(remaining[index])
            at_s = sweep_at_s if index == 2 and sweep_at_s else request.at_s
            start_s = max(now_s, at_s) + M1.switch_s(resident, request.model)
            total_s += start_s - at_s
            now_s, resident = start_s + request.run_s(M1), request.model
            sweep_at_s = now_s + CLIENT_GAP_S if index == 2 else sweep_at_s
        return total_s

    turns = [index for index, line in enumerate(lines) for _ in line]
    return min(map(waiting_s, set(permutations(turns))))


@pytest.mark.parametrize("seed", range(40))
def test_the_optimum_agrees_with_brute_force(seed):
    rng = random.Random(seed)
    times_s = sorted(rng.uniform(0, 60) for _ in range(5))
    requests = [
        Request(at_s, rng.choice([GENERATOR, JUDGE]), rng.randint(50, 3000)) for at_s in times_s
    ]
    workload = Workload(requests, (Request(rng.uniform(0, 30), JUDGE, 580),) * (seed % 4))
    reached_s = orders.plain(workload, M1).waiting_s
    assert least_waiting_s(workload, M1) == pytest.approx(brute_force_s(workload), abs=1e-6)
    assert least_waiting_s(workload, M1, reached_s) == pytest.approx(
        brute_force_s(workload), abs=1e-6
    )


def test_each_order_by_known_values():
    one_second = {GENERATOR: 215, JUDGE: 181}
    workload = Workload(
        [Request(0.1 * n, m, one_second[m]) for n, m in enumerate([GENERATOR, JUDGE] * 2)]
    )
    in_order, resident_first = (
        orders.plain(workload, M1, resident_first=flag) for flag in (False, True)
    )
    assert (in_order.waiting_s, in_order.loads) == (pytest.approx(8 + 16 + 24 - 0.6), 3)
    assert (resident_first.waiting_s, resident_first.loads) == (pytest.approx(1 + 9 + 10 - 0.6), 1)
    assert orders.hotseat(workload, M1).waiting_s == pytest.approx(resident_first.waiting_s)
    assert orders.plain(workload, M1, together=True).waiting_s == pytest.approx(18 - 4 - 0.6)


@pytest.mark.parametrize("kind", BUILT_IN)
def test_the_policy_stays_near_the_optimum_and_ahead_of_the_peers(kind):
    seeds = range(4 if kind == "sweep" else 10)
    rows = compare((BUILT_IN[kind](M1, random.Random(seed)) for seed in seeds), M1)["orders"]
    assert rows["hotseat"]["median_ratio_to_optimum"] <= 1.25
    assert all(rows["hotseat"]["mean_waiting_s"] <= rows[peer]["mean_waiting_s"] for peer in PEERS)


@pytest.mark.parametrize(
    ("margins", "rule", "loads"),
    [
        ([3, 3], RoutingRule(), 0),
        ([0.5, 3], RoutingRule(), 2),
        ([0.5, 3], RoutingRule(judge_is_no_worse=True), 1),
        ([0.5, 3], RoutingRule(asks_judge=False), 0),
    ],
)
def test_the_simulator_routes_by_the_cores_rules(margins, rule, loads):
    """The second judgment comes while the judge, if it was asked, is still resident."""
    reads = [
        Request(15 * n, GENERATOR, 580, free_read=True, margin_log_odds=margin)
        for n, margin in enumerate(margins)
    ]
    assert orders.hotseat(Workload(reads), M1, rule).loads == loads


def test_a_comparison_has_rows_that_route():
    rows = compare([BUILT_IN["quiet"](M1, random.Random(0))], M1)["orders"]
    assert all(rows[name]["mean_loads"] > 0 for name in ROUTED)


def test_a_bad_profile_is_named(tmp_path):
    assert "m1-16gb" in failure(load_profile, "m1").message
    (tmp_path / "costs.toml").write_text("version = 2")
    assert "version" in failure(load_profile, str(tmp_path)).message
