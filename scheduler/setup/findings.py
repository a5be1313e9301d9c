"""What `hotseat doctor` says."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"
    FAULT = "fault"


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    topic: str
    text: str  # a fault's says how to mend it
