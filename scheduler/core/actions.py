"""What the core asks for, each with its reason and the numbers behind it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from scheduler.aliases import Json
from scheduler.core.tasks import Task
from scheduler.errors import HotseatError


class Reason(StrEnum):
    """A code, which replies and the history hold, and the words that follow "because"."""

    words: str

    def __new__(cls, code: str, words: str) -> "Reason":
        reason = str.__new__(cls, code)
        reason._value_, reason.words = code, words
        return reason

    # Why a task goes next, and so why its model loads.
    RESIDENT = "resident", "its model was resident"
    FIRST_IN_LINE = "first_in_line", "it was first in line"
    BOUND_REACHED = "bound_reached", "it had waited as long as its priority allows"
    DEADLINE_NEAR = "deadline_near", "its deadline was near"
    URGENT = "urgent", "urgent work goes between the steps of other work"
    WANTED = "wanted", "it was likely to be needed next"
    BESIDE = "beside", "its model does not need the seat"
    # Why a task waits.
    SEAT_BUSY = "seat_busy", "other work has the seat"
    SWITCHING = "switching", "a model is loading or unloading"
    MODEL_BUSY = "model_busy", "its model is busy with earlier work"
    LINGERING = "lingering", "the resident model's next request is expected any moment"
    PAUSED = "paused", "work was paused for something more urgent"
    ENGINE_AWAY = "engine_away", "its model's engine did not answer"
    # Why a model leaves.
    ONE_RESIDENT = "one_resident", 'the settings say residency = "one"'
    NO_SENSOR = "no_sensor", "the memory sensor had failed"
    NO_ROOM = "no_room", "there was no room"
    OVER_BUDGET = "over_budget", "memory would have gone over the budget"
    OVER_GPU_LIMIT = "over_gpu_limit", "memory would have gone over Metal's limit"
    UNMEASURED = "unmeasured", "a footprint had not been measured, so one model was kept"
    PRESSURE = "pressure", "memory was under pressure"
    THRASHING = "thrashing", "loading the model made the machine thrash"
    BYPASS = "bypass", "another program had loaded a model in Ollama that left no room for it"
    IDLE = "idle", "it had been idle for long"
    DISMISSED = "dismissed", "its caller had done with it"
    REPLACED = "replaced", "its file or its options had changed"
    GROWING = "growing", "its footprint kept growing"
    COLLAPSED = "collapsed", "the machine thrashed, and its work had slowed"
    STALLED = "stalled", "it had stalled"
    # Why a task ends without an answer.
    OVER_MACHINE = "over_machine", "the model does not fit this machine"
    LOAD_FAILED = "load_failed", "its model failed to load"
    UNLOAD_FAILED = "unload_failed", "the model before it would not leave"
    LOST = "lost", "its model's worker died"
    CANCELLED = "cancelled", "its answer was no longer wanted"
    DEADLINE = "deadline", "the deadline left too little time"
    # Why a judgment was answered where it was.
    NAMED = "named", "the request named that model"
    ONLY_MODEL = "only_model", "no other model has that role"
    CLEAR = "clear", "the read was clear"
    CLOSE_CALL = "close_call", "the generator's read was a close call"
    LOW_LABEL_MASS = (
        "low_label_mass",
        "too little of the generator's probability fell on the labels",
    )
    NO_JUDGE = "no_judge", "the read was in doubt, but the settings name no judge"
    JUDGE_FAILED = "judge_failed", "the read was in doubt, but the judge gave no usable answer"
    JUDGE_CANNOT_TAKE = (
        "judge_cannot_take",
        "the read was in doubt, but the judge takes no such question",
    )
    TOO_LONG_FOR_JUDGE = (
        "too_long_for_judge",
        "the read was in doubt, but its prompt was longer than the judge's context",
    )
    JUDGE_NOT_LOADING = (
        "judge_not_loading",
        "the read was in doubt, but the judge had just failed to load",
    )
    JUDGE_NO_BETTER = "judge_no_better", "a lesson found the judge no better at this question"
    JUDGE_NO_WORSE = "judge_no_worse", "the judge was resident, and a lesson found it no worse"
    STALE_LESSON = (
        "stale_lesson",
        "the read was in doubt, but its lesson was fitted on another judge",
    )
    # Memory is fine again.
    CALM = "calm", "memory was calm again"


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


@dataclass(frozen=True)
class ModelAction:
    model: str
    why: Why


class Load(ModelAction):
    """Answered by Loaded or LoadFailed."""


class Unload(ModelAction):
    """Also stops a load in progress. Answered by Unloaded once the memory is back."""


@dataclass(frozen=True)
class TakeOver(ModelAction):
    """The model is now resident in place of its twin, with no load."""

    twin: str


class Warn(ModelAction):
    """The model is a runaway, which its owner should know."""


@dataclass(frozen=True)
class TaskAction:
    task: Task
    why: Why


class Start(TaskAction):
    """Starts a task, or resumes a paused one."""


class Wait(TaskAction):
    """Asks for nothing: it puts on record what the task is waiting for."""


class Pause(TaskAction):
    """The running task holds the seat until Paused or Finished."""


class Stop(TaskAction):
    """Ends a task that has started. A running one holds the seat until Finished."""


@dataclass(frozen=True)
class Fail(TaskAction):
    error: HotseatError | None = None  # the engine's own, where that was the cause


@dataclass(frozen=True)
class KeepSpare:
    """Whether engines may keep a spare worker."""

    keep: bool
    why: Why


Action = ModelAction | TaskAction | KeepSpare
