"""The choices that a user can make about scheduling."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scheduler.core.tasks import Priority

AUTO_NAMES = ("auto", "jev-latest")  # the second is the System One SDK's default
WAIT_BOUNDS_S: Mapping[Priority, float] = {
    Priority.INTERACTIVE: 10,
    Priority.NORMAL: 30,
    Priority.BACKGROUND: 300,
}


@dataclass(frozen=True)
class Policy:
    generator: str | None = None
    judge: str | None = None  # None also where it is the generator itself
    one_resident: bool = False
    budget_bytes: int | None = None
    reserve_bytes: int | None = None  # None: a share of the machine
    wait_bounds_s: Mapping[Priority, float] = field(default_factory=lambda: WAIT_BOUNDS_S)
    stall_s: float = 120
