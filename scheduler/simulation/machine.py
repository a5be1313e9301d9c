"""A virtual clock and engines, driving the real core."""

import heapq
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count

from scheduler.core import actions, events
from scheduler.core.costs import Costs
from scheduler.core.models import ModelFacts
from scheduler.core.policy import Policy
from scheduler.core.seat import Seat
from scheduler.core.tasks import Task, Usage
from scheduler.core.view import SeatView

STEP_S = 0.6  # 128 tokens of prefill on an M1


@dataclass
class Computing:
    task: Task
    done_s: float = 0
    interrupt: events.Paused | events.Finished | None = None


class Machine:
    """Carries out the core's actions on a virtual clock, in the times that `costs` gives."""

    def __init__(self, policy: Policy, costs: Mapping[str, Costs], step_s: float = STEP_S) -> None:
        self.seat = Seat(policy)
        self.view = SeatView(self.seat, lambda: self.now_s)
        self.now_s = 0.0
        self.slowdown = 1.0  # of loads and steps that begin from now on
        self.log: list[tuple[float, events.Event | actions.Action]] = []
        self.on_answer: Callable[[Task], None] = lambda task: None
        self._costs = costs
        self._step_s = step_s
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._computing: dict[int, Computing] = {}
        self._paused: dict[int, Computing] = {}
        self._loading: dict[str, actions.Load] = {}
        for model in costs:
            self.tell(events.Prepared(model, ModelFacts(0), costs[model]))

    def at(self, moment_s: float, happening: events.Event | Callable[[], None]) -> None:
        call = happening if callable(happening) else partial(self.tell, happening)
        heapq.heappush(self._agenda, (moment_s, next(self._order), call))

    def run(self, until_s: float = math.inf) -> None:
        while True:
            next_s = self._agenda[0][0] if self._agenda else math.inf
            moment_s = min(next_s, self.seat.wake_at_s)
            if moment_s > until_s or moment_s == math.inf:
                return
            self.now_s = max(self.now_s, moment_s)
            if moment_s == next_s:
                heapq.heappop(self._agenda)[2]()
            else:
                self.tell(events.Tick())

    def tell(self, event: events.Event) -> None:
        self.log.append((self.now_s, event))
        if isinstance(event, events.Lost):
            self._lose_work(event.model)
        for action in self.seat.handle(event, self.now_s):
            self.log.append((self.now_s, action))
            self._carry_out(action)

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.Load(model):
                self._loading[model], load_s = action, self._costs[model].expected_load_s
                load_s *= self.slowdown
                self.at(self.now_s + load_s, partial(self._end_load, action, load_s))
            case actions.Unload(model):
                self._lose_work(model)
                unload_s = self._costs[model].expected_unload_s
                self.at(self.now_s + unload_s, events.Unloaded(model, unload_s))
            case actions.Start(task):
                self._computing[task.id] = self._paused.pop(task.id, Computing(task))
                self._step(self._computing[task.id])
            case actions.Pause(task) if computing := self._computing.get(task.id):
                computing.interrupt = events.Paused(task.id)
            case actions.Stop(task) if computing := self._computing.get(task.id):
                computing.interrupt = events.Finished(task.id)

    def _lose_work(self, model: str) -> None:
        others = (one for one in self._computing.values() if one.task.model != model)
        self._computing = {one.task.id: one for one in others}
        self._loading.pop(model, None)

    def _end_load(self, load: actions.Load, seconds: float) -> None:
        if self._loading.get(load.model) is load:
            del self._loading[load.model]
            self.tell(events.Loaded(load.model, seconds))

    def _step(self, computing: Computing) -> None:
        task = computing.task
        total_s = self._costs[task.model].compute_s(task.prompt_tokens, task.decode_tokens)
        step_s = min(self._step_s, total_s - computing.done_s)
        computing.done_s = min(total_s, computing.done_s + self._step_s)
        self.at(self.now_s + step_s * self.slowdown, partial(self._end_step, computing, total_s))

    def _end_step(self, computing: Computing, total_s: float) -> None:
        task = computing.task
        if task.id not in self._computing:
            return
        self.tell(events.Progressed(task.id, self._usage(task, computing.done_s / (total_s or 1))))
        if task.id not in self._computing:
            return
        if computing.done_s >= total_s:
            del self._computing[task.id]
            self.tell(events.Finished(task.id))
            self.on_answer(task)
        elif interrupt := computing.interrupt:
            computing.interrupt, self._paused[task.id] = None, self._computing.pop(task.id)
            self.tell(interrupt)
        else:
            self._step(computing)

    def _usage(self, task: Task, share: float) -> Usage:
        costs = self._costs[task.model]
        evaluated, decoded = int(task.prompt_tokens * share), int(task.decode_tokens * share)
        output = decoded + bool(task.decode_tokens)
        return Usage(evaluated, 0, costs.compute_s(evaluated), output, costs.compute_s(0, decoded))
