"""Gets a model's file, and estimates its footprint from its header."""

import re
from collections.abc import Callable
from pathlib import Path

import psutil

from scheduler.engines.llamacpp.messages import Downloading, Inspect, Inspected
from scheduler.engines.llamacpp.worker import llama
from scheduler.errors import Fault, HotseatError
from scheduler.units import MIB

# llama.cpp knows each architecture's caches, sliding-window and recurrent ones included, but its
# C API gives their planned sizes only in the log.
CACHE_SIZE = re.compile(rb": size = +([\d.]+) MiB \( *\d+ cells")
BUFFER_SIZE = re.compile(rb"(?:compute|output) buffer size = +([\d.]+) MiB")


def inspect(command: Inspect, on_progress: Callable[[Downloading], None]) -> Inspected:
    runtime_bytes = _resident_bytes()
    if command.source.startswith("hf:"):
        from scheduler.engines.llamacpp.worker.download import download

        path = download(command.source, on_progress)
    else:
        path = Path(command.source)
    if not path.is_file():
        message = f"there is no file {path}. Correct `source` in the settings."
        raise HotseatError(Fault.BAD_MODEL_FILE, message)
    before_bytes = _resident_bytes()
    model = llama.Llama(path, command.context, dry_run=True)
    runtime_bytes += _resident_bytes() - before_bytes
    log = b"".join(text for _, text in llama.log)
    return Inspected(
        path,
        weights_bytes=model.weights_bytes,
        cache_bytes=_total_bytes(CACHE_SIZE, log),
        other_bytes=runtime_bytes + _total_bytes(BUFFER_SIZE, log),
        build=f"{llama.build()} {model.device} {model.step_tokens}",
    )


def _total_bytes(pattern: re.Pattern[bytes], log: bytes) -> int:
    return int(sum(map(float, pattern.findall(log))) * MIB)


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
