"""Waiting tasks: one first-in, first-out lane for each model and priority."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

from scheduler.core.tasks import Priority, Task, Usage

NOTHING_YET = Usage()


@dataclass(slots=True)
class TaskState:
    """What has happened to a task between its arrival and its end."""

    task: Task
    arrived_s: float
    loads_only: bool = False  # stands for no request: it only gets its model loaded
    started: bool = False  # if it is in the queue as well, it is paused, and pins its model
    usage: Usage = NOTHING_YET
    reached_bound: bool = False
    running_since_s: float = 0
    progressed_s: float = 0
    on_pace_at_s: float = 0  # when it last went at its model's usual speed
    on_pace_usage: Usage = NOTHING_YET
    interrupted: bool = False  # a Pause or a Stop is on its way
    cancelled: bool = False
    paused_at_s: float | None = None
    paused_before_s: float = 0

    def paused_s(self, now_s: float) -> float:
        """All the time that it has spent paused."""
        return self.paused_before_s + (0 if self.paused_at_s is None else now_s - self.paused_at_s)

    def start(self, now_s: float) -> None:
        self.paused_before_s, self.paused_at_s = self.paused_s(now_s), None
        self.started, self.interrupted = True, False
        self.running_since_s = self.progressed_s = self.on_pace_at_s = now_s
        self.on_pace_usage = self.usage


class Lane:
    """The waiting tasks of one model and priority, oldest first."""

    def __init__(self, model: str, priority: Priority) -> None:
        self.model = model
        self.priority = priority
        self.prompt_tokens = 0
        self.served_s = -math.inf
        self.entries: OrderedDict[int, TaskState] = OrderedDict()

    @property
    def head(self) -> TaskState:
        return next(iter(self.entries.values()))

    @property
    def since_s(self) -> float:
        """When the head became the oldest waiter here. Its bound runs from then."""
        return max(self.head.arrived_s, self.served_s)


class Queue:
    """Every waiting task, in its lane."""

    def __init__(self) -> None:
        self._lanes: dict[tuple[str, Priority], Lane] = {}
        self._lane_of: dict[int, Lane] = {}

    def __len__(self) -> int:
        return len(self._lane_of)

    def __iter__(self) -> Iterator[TaskState]:
        return (entry for lane in self.lanes() for entry in lane.entries.values())

    def lanes(self, model: str | None = None) -> list[Lane]:
        """The lanes that hold a task."""
        return [
            lane for lane in self._lanes.values() if lane.entries and model in (None, lane.model)
        ]

    def lane(self, task: Task) -> Lane:
        key = task.model, task.priority
        if key not in self._lanes:
            self._lanes[key] = Lane(*key)
        return self._lanes[key]

    def add(self, entry: TaskState) -> None:
        """A paused task goes back to the front of its lane."""
        task = entry.task
        lane = self._lane_of[task.id] = self.lane(task)
        lane.entries[task.id] = entry
        lane.prompt_tokens += task.prompt_tokens
        if entry.started:
            lane.entries.move_to_end(task.id, last=False)

    def remove(self, task_id: int) -> TaskState | None:
        lane = self._lane_of.pop(task_id, None)
        if lane is None:
            return None
        entry = lane.entries.pop(task_id)
        lane.prompt_tokens -= entry.task.prompt_tokens
        return entry

    def heads(self, model: str | None = None) -> list[TaskState]:
        return [lane.head for lane in self.lanes(model)]

    def paused(self, model: str | None = None) -> list[TaskState]:
        return [head for head in self.heads(model) if head.started]
