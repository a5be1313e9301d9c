"""Gets a model's file, and estimates its footprint from its header."""

import re
from collections.abc import Callable
from pathlib import Path

import psutil
import xxhash

from scheduler.engines.child.messages import Downloading
from scheduler.engines.llamacpp.messages import Inspect, Inspected
from scheduler.engines.llamacpp.worker import library, weights
from scheduler.engines.llamacpp.worker.embedder import Embedder
from scheduler.engines.llamacpp.worker.llama import Llama, step_tokens
from scheduler.errors import Fault, HotseatError
from scheduler.units import MIB

# llama.cpp knows each architecture's caches, sliding-window and recurrent ones included, but its
# C API gives their planned sizes only in the log.
CACHE_SIZE = re.compile(rb": size = +([\d.]+) MiB \( *\d+ cells")
BUFFER_SIZE = re.compile(rb"(?:compute|output) buffer size = +([\d.]+) MiB")
FINGERPRINT_PIECES = 512
FINGERPRINT_PIECE_BYTES = 16 * 1024


def inspect(command: Inspect, on_progress: Callable[[Downloading], None]) -> Inspected:
    runtime_bytes = _resident_bytes()
    if command.source.startswith("hf:"):
        from scheduler.engines.download import download

        path = download(command.source, on_progress)
    else:
        path = Path(command.source)
    if not path.is_file():
        message = f"there is no file {path}. Correct `source` in the settings."
        raise HotseatError(Fault.BAD_MODEL_FILE, message)
    before_bytes = _resident_bytes()
    model = weights.Weights(path, dry_run=True)
    (Embedder if model.embeds else Llama)(model, command.context)
    runtime_bytes += _resident_bytes() - before_bytes
    log = b"".join(text for _, text in library.log)
    return Inspected(
        path,
        weights_bytes=model.size_bytes,
        cache_bytes=_total_bytes(CACHE_SIZE, log),
        other_bytes=runtime_bytes + _total_bytes(BUFFER_SIZE, log),
        build=f"{library.build()} {library.device()} {step_tokens()}",
        fingerprint=_fingerprint(path),
        device=library.device(),
        embeds=model.embeds,
    )


def _fingerprint(path: Path) -> str:
    """Of pieces from all over the file, so it survives a copy and is quick at any size."""
    size_bytes = path.stat().st_size
    digest = xxhash.xxh3_128(str(size_bytes).encode())
    with path.open("rb") as file:
        for piece in range(FINGERPRINT_PIECES):
            file.seek(size_bytes * piece // FINGERPRINT_PIECES)
            digest.update(file.read(FINGERPRINT_PIECE_BYTES))
    return digest.hexdigest()


def _total_bytes(pattern: re.Pattern[bytes], log: bytes) -> int:
    return int(sum(map(float, pattern.findall(log))) * MIB)


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
