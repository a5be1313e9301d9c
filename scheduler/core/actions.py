"""What the core asks for, each with its reason and the numbers behind it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from scheduler.aliases import Json
from scheduler.core.tasks import Task
from scheduler.errors import HotseatError


class Reason(StrEnum):
    # Why a task goes next, and so why its model loads.
    RESIDENT = "resident"
    FIRST_IN_LINE = "first_in_line"
    BOUND_REACHED = "bound_reached"
    DEADLINE_NEAR = "deadline_near"
    URGENT = "urgent"
    WANTED = "wanted"
    # Why a task waits.
    SEAT_BUSY = "seat_busy"
    SWITCHING = "switching"
    LINGERING = "lingering"
    PAUSED = "paused"
    # Why a model leaves.
    ONE_RESIDENT = "one_resident"
    NO_SENSOR = "no_sensor"
    NO_ROOM = "no_room"
    OVER_BUDGET = "over_budget"
    OVER_GPU_LIMIT = "over_gpu_limit"
    PRESSURE = "pressure"
    THRASHING = "thrashing"
    BYPASS = "bypass"
    IDLE = "idle"
    DISMISSED = "dismissed"
    REPLACED = "replaced"
    GROWING = "growing"
    COLLAPSED = "collapsed"
    STALLED = "stalled"
    # Why a task ends without an answer.
    OVER_MACHINE = "over_machine"
    LOAD_FAILED = "load_failed"
    UNLOAD_FAILED = "unload_failed"
    LOST = "lost"
    CANCELLED = "cancelled"
    DEADLINE = "deadline"
    # Why a judgment was answered where it was.
    NAMED = "named"
    ONLY_MODEL = "only_model"
    CLEAR = "clear"
    CLOSE_CALL = "close_call"
    LOW_LABEL_MASS = "low_label_mass"
    NO_JUDGE = "no_judge"
    JUDGE_FAILED = "judge_failed"
    JUDGE_CANNOT_TAKE = "judge_cannot_take"
    JUDGE_NO_BETTER = "judge_no_better"
    JUDGE_NO_WORSE = "judge_no_worse"
    STALE_LESSON = "stale_lesson"
    # Memory is fine again.
    CALM = "calm"


class Why:
    """A reason, with the numbers behind it."""

    __slots__ = ("numbers", "reason")

    def __init__(self, reason: Reason, **numbers: float) -> None:
        self.reason = reason
        self.numbers: Mapping[str, float] = numbers

    def as_json(self) -> Json:
        return {"reason": self.reason, **self.numbers}

    def __repr__(self) -> str:
        numbers = (f"{name}={round(value, 3)}" for name, value in self.numbers.items())
        return " ".join((self.reason, *numbers))


@dataclass(frozen=True, slots=True)
class Load:
    model: str
    why: Why


@dataclass(frozen=True, slots=True)
class Unload:
    """Also stops a load in progress. Answered by Unloaded once the memory is back."""

    model: str
    why: Why


@dataclass(frozen=True, slots=True)
class Start:
    """Starts a task, or resumes a paused one."""

    task: Task
    why: Why


@dataclass(frozen=True, slots=True)
class Pause:
    """The running task holds the seat until Paused or Finished."""

    task: Task
    why: Why


@dataclass(frozen=True, slots=True)
class Stop:
    """Ends a task that has started. A running one holds the seat until Finished."""

    task: Task
    why: Why


@dataclass(frozen=True, slots=True)
class Fail:
    task: Task
    why: Why
    error: HotseatError | None = None  # the engine's own, where that was the cause


@dataclass(frozen=True, slots=True)
class KeepSpare:
    """Whether engines may keep a spare worker."""

    keep: bool
    why: Why


@dataclass(frozen=True, slots=True)
class Warn:
    """Something about a model that its owner should know."""

    model: str
    why: Why


Action = Load | Unload | Start | Pause | Stop | Fail | KeepSpare | Warn
