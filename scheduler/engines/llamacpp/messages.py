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
    file: ModelFile
    weights_bytes: int
    cache_bytes: int
    other_bytes: int
    build: str
    device: str
    embeds: bool = False


@dataclass(frozen=True, slots=True)
class OpenModel:
    file: ModelFile
    context: int
    threads: int | None
    prefixes: PrefixChooser


@dataclass(frozen=True, slots=True)
class Opened:
    restores_match: bool
    check_s: float  # spent on a check that later loads will not repeat
