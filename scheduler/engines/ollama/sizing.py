"""How much memory a runner holds, and how far its prompt cache may grow. It has no I/O."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import pairwise

from scheduler.aliases import Json
from scheduler.memory.sample import Footprint
from scheduler.units import GIB, MIB

USUAL_CACHE_BYTES = 8 * GIB  # llama-server's default, and fixed in the MLX runner
# The vision and audio tensors are copied when they are loaded, so the process's figure has them.
COPIED_TENSORS = ("v.", "a.", "mm.")
# This table has a row for each token of the vocabulary, and only rows that come up are read.
SPARSE_TENSOR = "per_layer_token_embd"
SPARSE_READ_SHARE = 0.25


class RunnerKind(StrEnum):
    LLAMA_SERVER = "llama-server"
    MLX = "MLX"
    GO = "Go"  # any other of Ollama's own, before 0.30


def runner_footprint(
    measure: Callable[[int], Footprint | None],
    arguments: Sequence[str],
    weights_bytes: int,
    listed_bytes: int,
) -> Footprint | None:
    """`measure` takes the size of what the process maps, which macOS does not show.

    `listed_bytes`, from /api/ps, can be a tenth of the truth, so it is only a floor.
    """
    found = measure(weights_bytes if maps_weights(arguments) else 0)
    if found is None or found.mapped_bytes:
        return found
    return replace(found, anonymous_bytes=max(found.anonymous_bytes, listed_bytes))


def guessed_footprint(weights_bytes: int, estimate_bytes: int, listed_bytes: int) -> Footprint:
    """For a runner whose process cannot be seen."""
    rest_bytes = max(weights_bytes, estimate_bytes, listed_bytes) - weights_bytes
    source = "a guess, as Ollama's runner cannot be seen"
    return Footprint(weights_bytes, rest_bytes, source, is_measured=False)


def maps_weights(arguments: Sequence[str]) -> bool:
    """True where the arguments leave it open, though the weights may then be counted twice."""
    if {"--ollama-engine", "--no-mmap", "--direct-io"} & set(arguments):
        return False
    is_mlx = kind_of(arguments) is RunnerKind.MLX
    return not is_mlx and value_of("--load-mode", arguments) not in ("none", "dio")


def kind_of(arguments: Sequence[str]) -> RunnerKind:
    """The MLX runner is given its model's name, and the others a file."""
    if "runner" not in arguments:
        return RunnerKind.LLAMA_SERVER
    return RunnerKind.GO if value_of("--model", arguments).startswith("/") else RunnerKind.MLX


def value_of(option: str, arguments: Sequence[str]) -> str:
    return dict(pairwise(arguments)).get(option, "")


def cache_limit_bytes(setting: str, machine_bytes: int) -> int:
    """From llama-server's `--cache-ram`, which is in MiB, with -1 for no limit."""
    if not (number := re.match(r"\s*[+-]?\d{1,9}", setting)):
        return USUAL_CACHE_BYTES
    return machine_bytes if int(number[0]) < 0 else int(number[0]) * MIB


def unread_bytes(tensors: Iterable[Json]) -> int:
    """The part of a model's file that a runner which maps it does not keep in memory."""
    total = 0.0
    for tensor in tensors:
        is_sparse = tensor["name"].startswith(SPARSE_TENSOR)
        share = 1 - SPARSE_READ_SHARE if is_sparse else tensor["name"].startswith(COPIED_TENSORS)
        # A type's name, such as Q6_K, gives its bits without its scales.
        if bits := re.search(r"\d\d?", tensor["type"]):
            total += share * math.prod(tensor["shape"] or ()) * int(bits[0]) / 8
    return int(total)
