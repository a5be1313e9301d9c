"""What the core is told."""

from dataclasses import dataclass

from scheduler.core.costs import Costs
from scheduler.core.tasks import Priority, Task, Usage
from scheduler.memory.sample import Sample


@dataclass(frozen=True, slots=True)
class Described:
    """A model is ready to be loaded. Sent before its first task, and again if its file changes."""

    model: str
    estimate_bytes: int
    costs: Costs
    idle_unload_s: float
    estimate_is_final: bool = False  # the user gave the footprint
    can_pause: bool = True
    working_bytes: int = 0  # what it may hold for a while on top, such as paused work


@dataclass(frozen=True, slots=True)
class Arrived:
    task: Task


@dataclass(frozen=True, slots=True)
class Wanted:
    """A caller did without this model because it was cold, and is likely to ask again."""

    model: str
    priority: Priority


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
    """The model's memory is back. `lasting` means that another try would fail as well."""

    model: str
    lasting: bool


@dataclass(frozen=True, slots=True)
class Unloaded:
    model: str
    seconds: float


@dataclass(frozen=True, slots=True)
class Lost:
    """A resident model went away by itself."""

    model: str


@dataclass(frozen=True, slots=True)
class Sampled:
    sample: Sample | None  # None: the sensor failed


@dataclass(frozen=True, slots=True)
class Tick:
    """The time that the core asked to be woken at has come."""


Event = (
    Described
    | Arrived
    | Wanted
    | Cancelled
    | Progressed
    | Paused
    | Finished
    | Loaded
    | LoadFailed
    | Unloaded
    | Lost
    | Sampled
    | Tick
)
