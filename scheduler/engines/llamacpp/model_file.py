"""Tells whether a model's file still holds what it held, without reading all of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import Self

import xxhash

from scheduler.engines.shards import shard_names
from scheduler.errors import Fault, HotseatError

FINGERPRINT_PIECES = 512
FINGERPRINT_PIECE_BYTES = 16 * 1024

# For each shard: its inode, its size, and when its contents and its attributes last changed.
Stamp = tuple[int, ...]
INODES, SIZES, WRITE_TIMES = (slice(start, None, 4) for start in range(3))


class FileState(Enum):
    SAME = auto()
    CHANGED = auto()
    AWAY = auto()  # or it cannot be read


@dataclass(frozen=True, slots=True)
class ModelFile:
    """One version of a model's file, with its other shards if it is split."""

    path: Path
    first_stamp: Stamp  # names this version, whatever happens to the file's attributes later
    fingerprints: tuple[str, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        with _reading(path):
            return cls(path, now := stamp(path), _fingerprints(path, now))

    def state(self) -> FileState:
        """A new owner, mode, link or attribute changes the stamp too, so the contents decide."""
        now, then = stamp(self.path), self.first_stamp
        if now == then:
            return FileState.SAME
        if not now:
            return FileState.AWAY
        if (now[SIZES], now[WRITE_TIMES]) != (then[SIZES], then[WRITE_TIMES]):
            return FileState.CHANGED
        try:
            is_same = _fingerprints(self.path, now) == self.fingerprints
        except OSError:
            return FileState.AWAY
        return FileState.SAME if is_same else FileState.CHANGED

    @contextmanager
    def opening(self) -> Iterator[None]:
        """What the block opens is this version, or it fails so that its jobs prepare again."""
        self._check_same()
        try:
            yield
        finally:
            self._check_same()

    def _check_same(self) -> None:
        if self.state() is not FileState.SAME:
            message = f"{self.path} changed or went away before it could be loaded. Try again."
            raise HotseatError(Fault.ENGINE_AWAY, message)


def stamp(path: Path) -> Stamp:
    """Empty if the file cannot be found."""
    try:
        stats = [shard.stat() for shard in _shards(path)]
    except OSError:
        return ()
    fields = ((one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in stats)
    return tuple(number for numbers in fields for number in numbers)


def check_readable(path: Path) -> None:
    with _reading(path):
        path.open("rb").close()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if not path.is_file():
            message = f"there is no file {path}. Correct `source` in the settings."
            raise HotseatError(Fault.BAD_MODEL_FILE, message)
        yield
    except OSError as error:
        raise HotseatError(Fault.BAD_MODEL_FILE, f"cannot read {path}: {error.strerror}.") from None


def _shards(path: Path) -> list[Path]:
    """llama.cpp is the one to say whether a shard is missing."""
    others = (path.parent / name for name in shard_names(path.name) if name != path.name)
    return [path, *filter(Path.exists, others)]


@lru_cache
def _fingerprints(path: Path, _: Stamp) -> tuple[str, ...]:
    return tuple(map(_fingerprint, _shards(path)))


def _fingerprint(path: Path) -> str:
    """Of pieces from all over the file, so it survives a copy and is quick at any size."""
    size_bytes = path.stat().st_size
    digest = xxhash.xxh3_128(str(size_bytes).encode())
    with path.open("rb") as file:
        for piece in range(FINGERPRINT_PIECES):
            file.seek(size_bytes * piece // FINGERPRINT_PIECES)
            digest.update(file.read(FINGERPRINT_PIECE_BYTES))
    return digest.hexdigest()
