"""What the core knows of each model."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from scheduler.core.actions import Why
from scheduler.core.costs import Costs
from scheduler.core.trials import Trials
from scheduler.memory.sample import Footprint


class ModelKind(StrEnum):
    GENERATES = "generates"
    EMBEDS = "embeds"
    REMOTE = "remote"  # computed elsewhere, in none of this machine's memory


@dataclass(frozen=True, slots=True)
class ModelFacts:
    """What an engine can tell of a model without loading it."""

    estimate_bytes: int
    idle_unload_s: float = math.inf
    stated_bytes: int | None = None  # the user's figure, which overrides estimate and peak
    kind: ModelKind = ModelKind.GENERATES
    can_pause: bool = True
    working_bytes: int = 0  # what it may hold for a while on top, such as paused work
    prompt_cache_bytes: int = 0  # the limit of a cache that grows with use, on top of the estimate
    identity: str = ""  # changes whenever measured costs stop being true
    fingerprint: str = ""  # changes only with the weights themselves
    # Models with the same key are twins: their engine keeps one process for them all. It serves
    # a twin with no load if their options are the same too.
    process_key: str = ""
    process_options: str = ""

    @property
    def expected_bytes(self) -> int:
        return self.stated_bytes or self.estimate_bytes


class ModelState(StrEnum):
    ABSENT = "absent"
    LOADING = "loading"
    RESIDENT = "resident"
    UNLOADING = "unloading"


@dataclass(frozen=True, slots=True)
class Thrashed:
    """A load that had to be stopped. If the next is stopped too, both times double."""

    at_s: float
    pause_s: float  # before the next try
    patience_s: float  # for which that try is left alone, in case this one would have got through
    room_bytes: int | None = None  # once the model had gone

    @property
    def retry_at_s(self) -> float:
        return self.at_s + self.pause_s


@dataclass
class Stay:
    """One period of residency."""

    began_s: float = 0  # its load
    footprint: Footprint | None = None
    loaded_beside: bool = False  # its load holds nothing else up
    grew_at_s: float = -math.inf  # while it was loading
    load_paged_until_s: float = -math.inf
    served: bool = False
    settled: Footprint | None = None  # the footprint once it had served a task
    must_leave: Why | None = None  # between tasks
    must_leave_since_s: float | None = None  # a runaway: past the stall limit, it leaves at once
    dismissed_within_s: float = math.inf
    kept_for_s: float = 0  # a caller's wish, where that is longer than the settings' idle time
    unload_failed_at_s: float = -math.inf
    rereading_s: float = 0  # without a break, during its load or its current task
    reread_bytes: float = 0


@dataclass
class Model:
    """A model's state in the core, with its costs."""

    name: str
    facts: ModelFacts
    costs: Costs
    state: ModelState = ModelState.ABSENT
    active_at_s: float = 0  # the last change of state, or end of a task
    stay: Stay = field(default_factory=Stay)
    thrashed: Thrashed | None = None
    ran_at_s: float = -math.inf
    prepared_at_s: float = 0
    can_be_measured: bool = True  # False if its process could not be seen when it was last resident
    trials: Trials = field(default_factory=Trials)

    @property
    def process(self) -> str:
        """The same for twins, and for no other two models."""
        return self.facts.process_key or self.name

    @property
    def idle_until_s(self) -> float:
        idle_s = max(self.facts.idle_unload_s, self.stay.kept_for_s)
        return self.active_at_s + min(idle_s, self.stay.dismissed_within_s)

    @property
    def least_bytes(self) -> int:
        """What it cannot do without. A high peak may have been a cache or an accident."""
        return min(self.needed_bytes, self.facts.expected_bytes)

    @property
    def needed_bytes(self) -> int:
        """The measured peak where there is one, and the estimate before that."""
        peak_bytes = self.costs.peak.total_bytes if self.costs.peak else 0
        return self.facts.stated_bytes or peak_bytes or self.facts.estimate_bytes

    @property
    def held_bytes(self) -> int:
        return self.stay.footprint.total_bytes if self.stay.footprint else 0

    def enter(self, state: ModelState, now_s: float) -> None:
        self.state, self.active_at_s = state, now_s
        if state is ModelState.ABSENT:
            self.stay = Stay()
