"""The folder of prefix snapshots: naming, checking, capping and expiring them.

A snapshot is `v2-IDENTITY-LENGTH-PREFIX-CHECKSUM.new`, and becomes `.used` at its first restore.
Its modification time is that of its last use.
"""

import hashlib
import os
import subprocess
import sys
import time
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

VERSION = "v2"
LEDGER = f"{VERSION}.written"  # a day's number, and the bytes written in it
NEW, USED, PARTIAL = ".new", ".used", ".partial"
ABANDONED_WRITE_S = 600
DAY_S = 24 * 3600
# The standard mark that tar, restic and borg look for: bford.info/cachedir
CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n# hotseat's prefix snapshots\n"
EXCLUDE_FROM_BACKUPS = ("/usr/bin/tmutil", "addexclusion")
TMUTIL_S = 5


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One file of a model's state after a prefix."""

    path: Path
    length: int

    def is_intact(self) -> bool:
        try:
            return _checksum(self.path) == self.path.stem.rpartition("-")[2]
        except OSError:
            return False

    def mark_used(self) -> None:
        with suppress(OSError):  # it was pruned meanwhile
            os.utime(self.path.rename(self.path.with_suffix(USED)))

    def drop(self) -> None:
        with suppress(OSError):
            self.path.unlink()


@dataclass(frozen=True, slots=True)
class SnapshotFolder:
    """Finds, writes and prunes snapshots. The daemon and its workers share it."""

    path: Path
    size_bytes: int  # 0: snapshots are off
    expire_s: float
    bytes_per_day: int

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        tag = self.path / "CACHEDIR.TAG"
        if not tag.exists():
            # If tmutil hangs, the tag stays unwritten, so that the next start tries again.
            with suppress(subprocess.TimeoutExpired):
                if sys.platform == "darwin":  # Time Machine does not read the tag
                    subprocess.run(
                        [*EXCLUDE_FROM_BACKUPS, self.path], timeout=TMUTIL_S, check=False
                    )
                tag.write_text(CACHE_TAG)
        self.prune()

    def longest(
        self, identity: str, tokens: Sequence[int], lengths: Callable[[int], bool]
    ) -> Snapshot | None:
        """The longest snapshot of a prefix of these tokens, among the lengths that are of use."""
        by_length: dict[int, dict[str, Path]] = {}
        for path in self._files(identity, NEW, USED):
            with suppress(ValueError):  # not a name of ours
                _, _, digits, prefix, _ = path.stem.split("-")
                by_length.setdefault(int(digits), {})[prefix] = path
        packed = memoryview(array("i", tokens))
        for length in sorted(filter(lengths, by_length), reverse=True):
            if found := by_length[length].get(xxhash.xxh3_128_hexdigest(packed[:length])):
                return Snapshot(found, length)
        return None

    def write(
        self, identity: str, tokens: Sequence[int], size_bytes: int, save: Callable[[Path], bool]
    ) -> None:
        """A snapshot is only a cache, so one that cannot be written is done without."""
        if size_bytes > self.size_bytes:
            return
        prefix = xxhash.xxh3_128_hexdigest(array("i", tokens))
        stem = f"{VERSION}-{identity}-{len(tokens)}-{prefix}"
        partial = self.path / f"{stem}{PARTIAL}"
        with suppress(OSError):
            if not self.path.exists():
                self.create()
            self.prune(making_way_for_bytes=size_bytes)
            entry = f"{time.time() // DAY_S} {self.written_today() + size_bytes}"
            (self.path / LEDGER).write_text(entry)
            try:
                if save(partial):
                    partial.rename(self.path / f"{stem}-{_checksum(partial)}{NEW}")
            finally:
                partial.unlink(missing_ok=True)

    def written_today(self) -> int:
        with suppress(OSError, ValueError):
            day, written_bytes = (self.path / LEDGER).read_text().split()
            return int(written_bytes) if float(day) == time.time() // DAY_S else 0
        return 0

    def never_restored_in_a_day(self, identity: str) -> list[int]:
        """Their sizes."""
        since_s = time.time() - DAY_S
        files = _stats(self._files(identity, NEW))
        return [stat.st_size for _, stat in files if stat.st_mtime > since_s]

    def prune(self, making_way_for_bytes: int = 0) -> None:
        """Keeps the most recently used that fit the cap and have not expired."""
        left_bytes, now_s = self.size_bytes - making_way_for_bytes, time.time()
        files = _stats(self._files(None, NEW, USED, PARTIAL))
        for path, stat in sorted(files, key=lambda file: -file[1].st_mtime):
            lifetime_s = ABANDONED_WRITE_S if path.suffix == PARTIAL else self.expire_s
            if stat.st_size > left_bytes or now_s - stat.st_mtime > lifetime_s:
                path.unlink(missing_ok=True)
            else:
                left_bytes -= stat.st_size

    def purge(self) -> tuple[int, int]:
        """Deletes every snapshot, and returns their number and size."""
        files = _stats(self._files(None, NEW, USED, PARTIAL))
        for path, _ in files:
            path.unlink(missing_ok=True)
        return len(files), sum(stat.st_size for _, stat in files)

    def _files(self, identity: str | None, *suffixes: str) -> list[Path]:
        pattern = f"{VERSION}-{identity}-*" if identity else "v*-*"
        return [path for path in self.path.glob(pattern) if path.suffix in suffixes]


def _stats(paths: list[Path]) -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in paths:
        with suppress(OSError):  # the daemon and its workers prune the same folder
            found.append((path, path.stat()))
    return found


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
