"""What the core is told."""

from dataclasses import dataclass

from scheduler.core.costs import Costs
from scheduler.core.models import ModelFacts
from scheduler.core.tasks import Priority, Task, Usage
from scheduler.errors import HotseatError
from scheduler.memory.sample import Sample


@dataclass(frozen=True)
class TaskEvent:
    task_id: int


class Cancelled(TaskEvent):
    """Nobody wants the task's result any more."""


class Paused(TaskEvent):
    """The model has set the task aside, as a Pause asked."""


class Finished(TaskEvent):
    """The model has stopped computing this task, whatever the outcome."""


@dataclass(frozen=True)
class Progressed(TaskEvent):
    usage: Usage


@dataclass(frozen=True)
class ModelEvent:
    model: str


@dataclass(frozen=True)
class Prepared(ModelEvent):
    """A model is ready to be loaded. Sent before its first task, and again if its file changes."""

    facts: ModelFacts
    costs: Costs


@dataclass(frozen=True)
class Profiled(ModelEvent):
    """Costs that were measured on purpose, in place of those learned so far."""

    costs: Costs


@dataclass(frozen=True)
class Wanted(ModelEvent):
    """A caller did without this model because it was not resident, and is likely to ask again."""

    priority: Priority


@dataclass(frozen=True)
class Dismissed(ModelEvent):
    """A caller has no more use for this model. It stays if anyone else has, within that time."""

    within_s: float


@dataclass(frozen=True)
class Kept(ModelEvent):
    """A caller wants this model to stay, even if it is idle for that long."""

    for_s: float


@dataclass(frozen=True)
class Loaded(ModelEvent):
    seconds: float
    facts: ModelFacts | None = None  # where the load has corrected them


@dataclass(frozen=True)
class Unloaded(ModelEvent):
    seconds: float


@dataclass(frozen=True)
class LoadedOutside(ModelEvent):
    """Another program has loaded a model, which the latest sample shows."""

    ours: bool  # it is now resident like any other. If not, it is foreign: we never unload it.


@dataclass(frozen=True)
class ModelFailure(ModelEvent):
    error: HotseatError | None = None  # what the tasks that fail with it are told


class LoadFailed(ModelFailure):
    """The model's memory is back."""


class UnloadFailed(ModelFailure):
    """The model is still there, so nothing may load in its place."""


class Lost(ModelFailure):
    """A resident model went away by itself."""


@dataclass(frozen=True)
class Arrived:
    task: Task


@dataclass(frozen=True)
class Sampled:
    sample: Sample | None  # None: the sensor failed


class Tick:
    """The time that the core asked to be woken at has come."""


Event = TaskEvent | ModelEvent | Arrived | Sampled | Tick
