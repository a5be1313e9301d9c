"""What the daemon and a worker say to each other, over the worker's standard streams."""

import pickle
import struct
from array import array
from dataclasses import dataclass
from pathlib import Path

from scheduler.engines.prefixes.snapshots import SnapshotFolder
from scheduler.engines.work import Call, CallEvent
from scheduler.errors import HotseatError

LENGTH = struct.Struct("!I")
NO_CALL = 0


@dataclass(frozen=True, slots=True)
class Seen:
    """A recent prompt. The daemon keeps these, in memory only, from one worker to the next."""

    job: str
    tokens: "array[int]"


@dataclass(frozen=True, slots=True)
class Inspect:
    source: str
    context: int


@dataclass(frozen=True, slots=True)
class Downloading:
    done_bytes: int
    total_bytes: int


@dataclass(frozen=True, slots=True)
class Inspected:
    path: Path
    weights_bytes: int
    cache_bytes: int
    other_bytes: int
    build: str
    fingerprint: str
    device: str
    embeds: bool = False


@dataclass(frozen=True, slots=True)
class OpenModel:
    path: Path
    identity: str
    context: int
    threads: int | None
    snapshots: SnapshotFolder
    recent: dict[str, "array[int]"]


@dataclass(frozen=True, slots=True)
class Opened:
    restores_match: bool
    check_s: float  # spent on a check that later loads will not repeat


@dataclass(frozen=True, slots=True)
class PauseCall:
    call_id: int


@dataclass(frozen=True, slots=True)
class ResumeCall:
    call_id: int


@dataclass(frozen=True, slots=True)
class StopCall:
    call_id: int


Command = Inspect | OpenModel | Call | PauseCall | ResumeCall | StopCall
Report = Downloading | Inspected | Opened | Seen | CallEvent | HotseatError

RECENT_PROMPTS = 32


def remember(recent: dict[str, "array[int]"], seen: Seen) -> None:
    recent.pop(seen.job, None)
    recent[seen.job] = seen.tokens
    if len(recent) > RECENT_PROMPTS:
        del recent[next(iter(recent))]


def frame(message: Command | tuple[int, Report]) -> bytes:
    payload = pickle.dumps(message)
    return LENGTH.pack(len(payload)) + payload
