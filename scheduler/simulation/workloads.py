"""Built-in workloads, after a real agent's reported hour."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from scheduler.core.routing import Role, RoutingRule, route_read
from scheduler.core.tasks import Priority
from scheduler.simulation.costs import CostProfile

HOUR_S = 3600
CLIENT_GAP_S = 0.005  # between a client's getting a reply and its next request
JUDGMENT_TOKENS = 580
POST_TOKENS = 150  # a guess
CLOSE_CALL_SHARE = 0.25  # a guess
SWEEP_CALLS = 380
# Count in an hour, tokens in, tokens out. A reply's size is not reported: it is taken as a note's.
TEXTS = ((12, 1000, 264), (12, 1000, 264), (7, 4558, 352))


@dataclass(frozen=True, slots=True)
class Request:
    """One call of a simulated client."""

    at_s: float
    model: str
    prompt_tokens: int
    output_tokens: int = 0
    priority: Priority = Priority.NORMAL
    free_read: bool = False  # a judgment read from the generator
    margin_log_odds: float | None = None  # of that read, where it is known
    close_call: bool = False  # the same judgment again, on the judge

    @property
    def decode_tokens(self) -> int:
        return max(0, self.output_tokens - 1)

    def run_s(self, profile: CostProfile) -> float:
        return profile.models[self.model].costs().compute_s(self.prompt_tokens, self.decode_tokens)


@dataclass(frozen=True)
class Workload:
    requests: list[Request]  # at fixed times, in order
    sweep: tuple[Request, ...] = ()  # each is sent once the one before it has been answered


def agent_hour(profile: CostProfile, rng: random.Random) -> list[Request]:
    """Bursts of work with pauses between, timed as they would be if nothing ever had to wait."""
    generator = profile.generator
    steps = [
        [Request(0, generator, tokens_in + POST_TOKENS, tokens_out)]
        for count, tokens_in, tokens_out in TEXTS
        for _ in range(count)
    ]
    for _ in range(rng.randint(20, 26)):
        margin = rng.random() / CLOSE_CALL_SHARE * RoutingRule().close_log_odds
        steps.append(
            [Request(0, generator, JUDGMENT_TOKENS, free_read=True, margin_log_odds=margin)]
        )
        if route_read(margin, 1, RoutingRule()).role is Role.JUDGE:
            steps[-1].append(Request(0, profile.judge, JUDGMENT_TOKENS, close_call=True))
    rng.shuffle(steps)
    requests, now_s = [], rng.uniform(0, 120)
    while steps:
        for _ in range(min(rng.randint(1, 4), len(steps))):
            for request in steps.pop():
                requests.append(replace(request, at_s=now_s))
                now_s += request.run_s(profile) + CLIENT_GAP_S
        now_s += rng.uniform(60, 180)
    return requests


def quiet(profile: CostProfile, rng: random.Random) -> Workload:
    return Workload(agent_hour(profile, rng))


def busy(profile: CostProfile, rng: random.Random) -> Workload:
    """Two agents."""
    both = agent_hour(profile, rng) + agent_hour(profile, rng)
    return Workload(sorted(both, key=lambda request: request.at_s))


def sweep(profile: CostProfile, rng: random.Random) -> Workload:
    """One agent, and a script that puts its calls to the judge one at a time."""
    call = Request(
        rng.uniform(0, HOUR_S / 3), profile.judge, JUDGMENT_TOKENS, 0, Priority.BACKGROUND
    )
    return Workload(agent_hour(profile, rng), (call,) * SWEEP_CALLS)


BUILT_IN: dict[str, Callable[[CostProfile, random.Random], Workload]] = {
    "quiet": quiet,
    "busy": busy,
    "sweep": sweep,
}


def always_the_judge(workload: Workload, profile: CostProfile) -> Workload:
    requests = [
        replace(request, model=profile.judge) if request.free_read else request
        for request in workload.requests
        if not request.close_call
    ]
    return replace(workload, requests=requests)
