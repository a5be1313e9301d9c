"""Runs a workload under hotseat, and under the orders that it is compared with.

Every run starts with the generator resident. A request's waiting is all of the time from its
arrival to its answer, less its own work on an unburdened machine.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from scheduler.core import actions, events, routing
from scheduler.core.models import ModelState
from scheduler.core.policy import Policy
from scheduler.core.routing import Role, RoutingRule
from scheduler.core.tasks import Task
from scheduler.simulation.costs import CostProfile
from scheduler.simulation.machine import Machine
from scheduler.simulation.workloads import CLIENT_GAP_S, Request, Workload


@dataclass(frozen=True, slots=True)
class RunResult:
    waiting_s: float
    longest_wait_s: float
    loads: int


@dataclass
class SimulatedQuestion:
    """A judgment as routing sees it. The judge can always take it."""

    rule: RoutingRule
    request: Request

    def why_judge_cannot_answer(self) -> None:
        return None

    def task_on(self, model: str) -> Task:
        return Task(0, "", model, self.request.priority, math.inf, self.request.prompt_tokens)


def hotseat(workload: Workload, profile: CostProfile, rule: RoutingRule | None = None) -> RunResult:
    """With a rule, judgments are routed as in the daemon. Otherwise each goes where it says."""
    costs = {name: model.costs() for name, model in profile.models.items()}
    machine = Machine(Policy(profile.generator, profile.judge, one_resident=True), costs)
    machine.seat.models[profile.generator].enter(ModelState.RESIDENT, 0)
    ids, sweep, seat = count(), deque(workload.sweep), machine.view
    sent: dict[int, tuple[float, Request, Callable[[], None] | None]] = {}
    waits_s: list[float] = []
    last_answer_s = 0.0

    def send(request: Request, then: Callable[[], None] | None = None) -> None:
        tokens = request.prompt_tokens, request.decode_tokens
        task = Task(next(ids), "", request.model, request.priority, math.inf, *tokens)
        sent[task.id] = machine.now_s, request, then
        machine.tell(events.Arrived(task))

    def sweep_at(moment_s: float) -> None:
        if sweep:
            machine.at(
                moment_s,
                lambda: send(sweep.popleft(), lambda: sweep_at(machine.now_s + CLIENT_GAP_S)),
            )

    def judge(question: SimulatedQuestion, margin_log_odds: float) -> None:
        on_judge = replace(question.request, model=profile.judge)

        def after_read() -> None:
            is_doubted = routing.route_read(margin_log_odds, 1, question.rule).role is Role.JUDGE
            if is_doubted and not routing.routes_kept_from_judge({"": question}, seat):
                send(on_judge)

        if routing.route_before_reading("auto", [question], seat):
            send(on_judge)
        else:
            send(question.request, after_read)

    def on_answer(task: Task) -> None:
        nonlocal last_answer_s
        last_answer_s = machine.now_s
        sent_s, request, then = sent.pop(task.id)
        waits_s.append(max(0, machine.now_s - sent_s - request.run_s(profile)))
        if then:
            then()

    machine.on_answer = on_answer
    for request in workload.requests:
        if rule and (margin := request.margin_log_odds) is not None:
            machine.at(request.at_s, partial(judge, SimulatedQuestion(rule, request), margin))
        elif not (rule and request.close_call):
            machine.at(request.at_s, partial(send, request))
    sweep_at(sweep[0].at_s if sweep else 0)
    machine.run()
    loads = sum(
        isinstance(item, actions.Load) and at_s < last_answer_s for at_s, item in machine.log
    )
    return RunResult(sum(waits_s), max(waits_s, default=0), loads)


def plain(
    workload: Workload,
    profile: CostProfile,
    *,
    resident_first: bool = False,
    together: bool = False,
) -> RunResult:
    """First come, first served (Ollama), or the resident model's queue first (llama-swap)."""
    queues: dict[str | None, deque[tuple[float, Request]]] = {None: deque()}
    for request in workload.requests:
        queues.setdefault(request.model, deque()).append((request.at_s, request))
    sweep = deque(workload.sweep)
    if sweep:
        queues[None].append((sweep[0].at_s, sweep.popleft()))
    now_s, resident, loads, waits_s = 0.0, profile.generator, 0, []
    while waiting := [queue for queue in queues.values() if queue]:
        now_s = max(now_s, min(queue[0][0] for queue in waiting))
        arrived = [queue for queue in waiting if queue[0][0] <= now_s]
        at_hand = [queue for queue in arrived if resident_first and queue[0][1].model == resident]
        queue = min(at_hand or arrived, key=lambda queue: queue[0][0])
        at_s, request = queue.popleft()
        run_s = request.run_s(profile)
        if together:
            now_s += run_s * (profile.together_slowdown or 1)
        else:
            loads += request.model != resident
            now_s += profile.switch_s(resident, request.model) + run_s
        resident = request.model
        waits_s.append(max(0, now_s - at_s - run_s))
        if queue is queues[None] and sweep:
            queue.append((now_s + CLIENT_GAP_S, sweep.popleft()))
    return RunResult(sum(waits_s), max(waits_s, default=0), loads)
