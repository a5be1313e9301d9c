"""Runs a workload under hotseat, and under the orders that it is compared with.

Every run starts with the generator resident. A request's waiting is all of the time from its
arrival to its answer, less its own work on an unburdened machine.
"""

import math
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import count

from scheduler.core import actions, events
from scheduler.core.models import ModelState
from scheduler.core.policy import Policy
from scheduler.core.tasks import Task
from scheduler.simulation.costs import CostProfile
from scheduler.simulation.machine import STEP_S, Machine
from scheduler.simulation.workloads import CLIENT_GAP_S, Request, Workload


@dataclass(frozen=True, slots=True)
class RunResult:
    waiting_s: float
    longest_wait_s: float
    loads: int


def _outcome(waits_s: list[float], loads: int) -> RunResult:
    return RunResult(sum(waits_s), max(waits_s, default=0), loads)


def hotseat(workload: Workload, profile: CostProfile, step_s: float = STEP_S) -> RunResult:
    costs = {name: model.costs() for name, model in profile.models.items()}
    machine = Machine(Policy(generator=profile.generator, one_resident=True), costs, step_s)
    machine.seat.models[profile.generator].enter(ModelState.RESIDENT, 0)
    ids, sweep = count(), deque(workload.sweep)
    sent: dict[int, tuple[float, Request, bool]] = {}
    waits_s: list[float] = []
    last_answer_s = 0.0

    def send(request: Request, sweeping: bool) -> None:
        tokens = request.prompt_tokens, request.output_tokens
        task = Task(next(ids), "", request.model, request.priority, math.inf, *tokens)
        sent[task.id] = machine.now_s, request, sweeping
        machine.tell(events.Arrived(task))

    def on_answer(task: Task) -> None:
        nonlocal last_answer_s
        last_answer_s = machine.now_s
        sent_s, request, sweeping = sent.pop(task.id)
        waits_s.append(max(0, machine.now_s - sent_s - request.run_s(profile)))
        if sweeping and sweep:
            machine.at(machine.now_s + CLIENT_GAP_S, partial(send, sweep.popleft(), True))

    machine.on_answer = on_answer
    for request in workload.requests:
        machine.at(request.at_s, partial(send, request, False))
    if sweep:
        machine.at(sweep[0].at_s, partial(send, sweep.popleft(), True))
    machine.run()
    loads = sum(
        isinstance(item, actions.Load) and at_s < last_answer_s for at_s, item in machine.log
    )
    return _outcome(waits_s, loads)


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
    return _outcome(waits_s, loads)
