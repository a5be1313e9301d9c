"""What the core is told."""

from dataclasses import dataclass

from scheduler.core.costs import Costs
from scheduler.core.models import ModelFacts
from scheduler.core.tasks import Priority, Task, Usage
from scheduler.errors import HotseatError
from scheduler.memory.sample import Sample


@dataclass(frozen=True, slots=True)
class Prepared:
    """A model is ready to be loaded. Sent before its first task, and again if its file changes."""

    model: str
    facts: ModelFacts
    costs: Costs


@dataclass(frozen=True, slots=True)
class Profiled:
    """Costs that were measured on purpose, in place of those learned so far."""

    model: str
    costs: Costs


@dataclass(frozen=True, slots=True)
class Arrived:
    task: Task


@dataclass(frozen=True, slots=True)
class Wanted:
    """A caller did without this model because it was cold, and is likely to ask again."""

    model: str
    priority: Priority


@dataclass(frozen=True, slots=True)
class Dismissed:
    """A caller has no more use for this model. It stays if anyone else has, within that time."""

    model: str
    within_s: float


@dataclass(frozen=True, slots=True)
class Cancelled:
    task_id: int


@dataclass(frozen=True, slots=True)
class Progressed:
    task_id: int
    usage: Usage


@dataclass(frozen=True, slots=True)
class Paused:
    task_id: int


@dataclass(frozen=True, slots=True)
class Finished:
    """The model has stopped computing this task, whatever the outcome."""

    task_id: int


@dataclass(frozen=True, slots=True)
class Loaded:
    model: str
    seconds: float


@dataclass(frozen=True, slots=True)
class LoadFailed:
    """The model's memory is back."""

    model: str
    error: HotseatError


@dataclass(frozen=True, slots=True)
class Unloaded:
    model: str
    seconds: float


@dataclass(frozen=True, slots=True)
class UnloadFailed:
    """The model is still there, so nothing may load in its place."""

    model: str
    error: HotseatError


@dataclass(frozen=True, slots=True)
class LoadedOutside:
    """Another program has loaded a model, which the latest sample shows."""

    model: str
    ours: bool  # it is now resident like any other. If not, it is foreign: we never unload it.


@dataclass(frozen=True, slots=True)
class Lost:
    """A resident model went away by itself."""

    model: str
    error: HotseatError | None = None


@dataclass(frozen=True, slots=True)
class Sampled:
    sample: Sample | None  # None: the sensor failed


@dataclass(frozen=True, slots=True)
class Tick:
    """The time that the core asked to be woken at has come."""


Event = (
    Prepared
    | Profiled
    | Arrived
    | Wanted
    | Dismissed
    | Cancelled
    | Progressed
    | Paused
    | Finished
    | Loaded
    | LoadFailed
    | Unloaded
    | UnloadFailed
    | LoadedOutside
    | Lost
    | Sampled
    | Tick
)
