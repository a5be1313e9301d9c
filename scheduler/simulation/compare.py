"""hotseat against the other orders, over several workloads of one kind."""

from collections.abc import Iterable
from statistics import mean, median

from scheduler.aliases import Json
from scheduler.core.routing import RoutingRule
from scheduler.simulation import orders
from scheduler.simulation.costs import CostProfile
from scheduler.simulation.optimum import least_waiting_s
from scheduler.simulation.workloads import Workload, always_the_judge

PEERS = ("first come, first served", "resident first")
ROUTED = {
    "hotseat, routing": RoutingRule(),
    "hotseat, routing by a lesson": RoutingRule(judge_is_no_worse=True),
}
MOST_REQUESTS_FOR_OPTIMUM = 600
TIE_S = 0.01


def compare(workloads: Iterable[Workload], profile: CostProfile) -> Json:
    runs: list[dict[str, orders.RunResult]] = []
    optima_s: list[float] = []
    for workload in workloads:
        run = {
            "hotseat": orders.hotseat(workload, profile),
            PEERS[0]: orders.plain(workload, profile),
            PEERS[1]: orders.plain(workload, profile, resident_first=True),
            "always the judge": orders.plain(always_the_judge(workload, profile), profile),
        }
        if any(request.margin_log_odds is not None for request in workload.requests):
            run |= {name: orders.hotseat(workload, profile, rule) for name, rule in ROUTED.items()}
        if profile.together_slowdown:
            run["both loaded"] = orders.plain(workload, profile, together=True)
        runs.append(run)
        if len(workload.requests) <= MOST_REQUESTS_FOR_OPTIMUM:
            reached_s = min(run[peer].waiting_s for peer in PEERS)
            optima_s.append(least_waiting_s(workload, profile, reached_s))

    def summary(order: str) -> Json:
        own = [run[order] for run in runs]
        pairs = zip(own, optima_s, strict=False)
        ratios = [outcome.waiting_s / least_s for outcome, least_s in pairs if least_s > TIE_S]
        return {
            "mean_waiting_s": mean(outcome.waiting_s for outcome in own),
            "longest_wait_s": max(outcome.longest_wait_s for outcome in own),
            "mean_loads": mean(outcome.loads for outcome in own),
            "median_ratio_to_optimum": median(ratios) if ratios else None,
            "worst_ratio_to_optimum": max(ratios, default=None),
            "share_of_runs_ahead_of_hotseat": mean(
                run[order].waiting_s < run["hotseat"].waiting_s - TIE_S for run in runs
            ),
        }

    return {
        "runs": len(runs),
        "optimum_mean_waiting_s": mean(optima_s) if optima_s else None,
        "orders": {order: summary(order) for order in runs[0]},
    }
