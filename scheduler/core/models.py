"""What the core knows of each model."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from scheduler.core.actions import Why
from scheduler.core.costs import Costs
from scheduler.memory.sample import Footprint


class State(StrEnum):
    ABSENT = "absent"
    LOADING = "loading"
    RESIDENT = "resident"
    UNLOADING = "unloading"


@dataclass(frozen=True, slots=True)
class Thrashed:
    """A load that had to be stopped, and the room that was left once it had gone."""

    at_s: float
    room_bytes: int | None = None


@dataclass
class Stay:
    """One period of residency."""

    footprint: Footprint | None = None
    served: bool = False
    settled: Footprint | None = None  # the footprint once it had served a task
    must_leave: Why | None = None  # between tasks
    must_leave_since_s: float | None = None  # a runaway: past the stall limit, it leaves at once
    thrashing_since_s: float | None = None
    refaulted_bytes: float = 0


@dataclass
class Model:
    name: str
    estimate_bytes: int
    costs: Costs
    idle_unload_s: float
    estimate_is_final: bool = False
    can_pause: bool = True
    working_bytes: int = 0
    state: State = State.ABSENT
    active_at_s: float = 0  # the last change of state, or end of a task
    stay: Stay = field(default_factory=Stay)
    thrashed: Thrashed | None = None
    ran_at_s: float = -math.inf

    def needed_bytes(self, now_s: float) -> int:
        """The measured peak where there is one, and the estimate before that."""
        peak_bytes = self.costs.peak_bytes(now_s)
        return self.estimate_bytes if self.estimate_is_final or not peak_bytes else peak_bytes

    @property
    def held_bytes(self) -> int:
        return self.stay.footprint.total_bytes if self.stay.footprint else 0

    def enter(self, state: State, now_s: float) -> None:
        self.state, self.active_at_s = state, now_s
        if state is State.ABSENT:
            self.stay = Stay()
