"""What the daemon asks of a llama.cpp worker besides calls, and what it gets back."""

from dataclasses import dataclass

from scheduler.engines.llamacpp.model_file import ModelFile
from scheduler.engines.prefixes.choice import PrefixChooser


@dataclass(frozen=True, slots=True)
class Inspect:
    source: str
    context: int


@dataclass(frozen=True, slots=True)
class Inspected:
    """What a worker has found out about a model, without loading it."""

    file: ModelFile
    weights_bytes: int
    cache_bytes: int
    other_bytes: int
    build: str
    device: str
    embeds: bool = False

    @property
    def holds_bytes(self) -> int:
        """The limit of the states that are held in memory: two full contexts."""
        return 0 if self.embeds else 2 * self.cache_bytes


@dataclass(frozen=True, slots=True)
class OpenModel:
    file: ModelFile
    context: int
    threads: int | None
    prefixes: PrefixChooser
    holds_bytes: int


@dataclass(frozen=True, slots=True)
class Opened:
    restores_match: bool
    check_s: float  # spent on a check that later loads will not repeat
