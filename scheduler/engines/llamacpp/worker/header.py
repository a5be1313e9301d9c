"""Gets a model's file, and estimates its footprint from its header."""

import re
from collections.abc import Callable
from pathlib import Path

import psutil

from scheduler.engines.child.messages import Downloading
from scheduler.engines.llamacpp.messages import Inspect, Inspected
from scheduler.engines.llamacpp.model_file import ModelFile
from scheduler.engines.llamacpp.worker import library, weights
from scheduler.engines.llamacpp.worker.embedder import Embedder
from scheduler.engines.llamacpp.worker.llama import Llama, step_tokens
from scheduler.units import MIB

# llama.cpp knows each architecture's caches, sliding-window and recurrent ones included, but its
# C API gives their planned sizes only in the log.
CACHE_SIZE = re.compile(rb": size = +([\d.]+) MiB \( *\d+ cells")
BUFFER_SIZE = re.compile(rb"(?:compute|output) buffer size = +([\d.]+) MiB")


def inspect(command: Inspect, on_progress: Callable[[Downloading], None]) -> Inspected:
    runtime_bytes = _resident_bytes()
    if command.source.startswith("hf:"):
        from scheduler.engines.download import download

        path = download(command.source, on_progress)
    else:
        path = Path(command.source)
    file = ModelFile.read(path)  # first, so that a change from here on is noticed
    before_bytes = _resident_bytes()
    model = weights.Weights(path, dry_run=True)
    (Embedder if model.embeds else Llama)(model, command.context)
    runtime_bytes += _resident_bytes() - before_bytes
    log = b"".join(text for _, text in library.log)
    return Inspected(
        file,
        weights_bytes=model.size_bytes,
        cache_bytes=_total_bytes(CACHE_SIZE, log),
        other_bytes=runtime_bytes + _total_bytes(BUFFER_SIZE, log),
        build=f"{library.build()} {library.device()} {step_tokens()}",
        device=library.device(),
        embeds=model.embeds,
    )


def _total_bytes(pattern: re.Pattern[bytes], log: bytes) -> int:
    return int(sum(map(float, pattern.findall(log))) * MIB)


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
