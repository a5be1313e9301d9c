"""The least total waiting that a scheduler could reach if it knew every arrival.

It takes each model's requests in their order of arrival, and starts no load before the request
that needs it has arrived. Dynamic programming over how many requests of each line are done, and
which line went last; a state keeps every (time, waiting) pair that no other beats on both.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from scheduler.simulation.costs import CostProfile
from scheduler.simulation.workloads import CLIENT_GAP_S, Request, Workload

State = tuple[tuple[int, ...], int]  # requests done in each line, and the line that went last
Label = tuple[float, float]  # the time, and the waiting of the requests that are done


def least_waiting_s(workload: Workload, profile: CostProfile, reached_s: float = math.inf) -> float:
    """`reached_s` is what some order of that kind has reached. It only prunes the search."""
    models = (profile.generator, profile.judge)
    lines: list[Sequence[Request]] = [
        [request for request in workload.requests if request.model == model] for model in models
    ]
    lines.append(workload.sweep)
    sweep_line = len(lines) - 1
    runs_s = [[request.run_s(profile) for request in line] for line in lines]
    # A sweep always has one call waiting, so its waiting is its length less its own work.
    sweep_work_s = [-CLIENT_GAP_S]
    for run_s in runs_s[sweep_line]:
        sweep_work_s.append(sweep_work_s[-1] + CLIENT_GAP_S + run_s)

    def sweep_waiting_s(done: int, now_s: float) -> float:
        return max(0, now_s - workload.sweep[0].at_s - sweep_work_s[done] - CLIENT_GAP_S)

    def owed_s(done: tuple[int, ...], now_s: float) -> float:
        """What the requests that are not done have waited already."""
        total_s = 0.0
        if done[sweep_line] < len(workload.sweep):
            total_s = sweep_waiting_s(done[sweep_line], now_s)
        for line, count in zip(lines[:sweep_line], done, strict=False):
            while count < len(line) and line[count].at_s < now_s:
                total_s += now_s - line[count].at_s
                count += 1
        return total_s

    states: dict[State, list[Label]] = {((0,) * len(lines), 0): [(0, 0)]}
    for _ in range(sum(map(len, lines))):
        following: defaultdict[State, list[Label]] = defaultdict(list)
        for (done, last), labels in states.items():
            resident = lines[last][0].model if last else profile.generator
            for index, line in enumerate(lines):
                if done[index] == len(line):
                    continue
                request, run_s = line[done[index]], runs_s[index][done[index]]
                after = (*done[:index], done[index] + 1, *done[index + 1 :])
                switch_s = profile.switch_s(resident, request.model)
                gap_s = CLIENT_GAP_S if index == last == sweep_line else 0
                for now_s, waiting_s in labels:
                    start_s = max(now_s + gap_s, request.at_s) + switch_s
                    if index != sweep_line:
                        waiting_s += start_s - request.at_s
                    elif after[index] == len(line):
                        waiting_s += sweep_waiting_s(done[index], start_s)
                    following[after, index].append((start_s + run_s, waiting_s))
        states = {}
        for state, labels in following.items():
            limit_s = reached_s + 1e-6
            if kept := [(t, w) for t, w in _unbeaten(labels) if w + owed_s(state[0], t) <= limit_s]:
                states[state] = kept
    return min(waiting_s for labels in states.values() for _, waiting_s in labels)


def _unbeaten(labels: list[Label]) -> list[Label]:
    kept: list[Label] = []
    for label in sorted(labels):
        if not kept or label[1] < kept[-1][1] - 1e-9:
            kept.append(label)
    return kept
