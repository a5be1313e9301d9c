"""Turns a reader's counters into samples with rates."""

import struct
import sys
from collections.abc import Callable, Mapping
from dataclasses import astuple
from functools import cached_property
from typing import Protocol

from scheduler.memory.darwin import DarwinKernel
from scheduler.memory.linux import LinuxReader
from scheduler.memory.macos import MacReader
from scheduler.memory.sample import Footprint, Levels, Paging, Sample

SENSOR_ERRORS = (OSError, LookupError, ValueError, struct.error)
# Over a shorter time, a few pages would look like a flood.
SHORTEST_RATE_WINDOW_S = 0.25


class MemoryReader(Protocol):
    """What each operating system has to provide."""

    def read(self) -> tuple[Levels, Paging]: ...
    def footprint(self, pid: int, weights_bytes: int) -> Footprint: ...


def system_reader() -> MemoryReader:
    return MacReader(DarwinKernel()) if sys.platform == "darwin" else LinuxReader()


class Sensor:
    """Takes samples, and measures a process's footprint."""

    def __init__(self, make_reader: Callable[[], MemoryReader] = system_reader) -> None:
        self._make_reader = make_reader
        self._earlier: tuple[float, Paging] | None = None
        self._per_s = Paging()

    @cached_property
    def _reader(self) -> MemoryReader:
        return self._make_reader()

    def sample(self, footprints: Mapping[str, Footprint], now_s: float) -> Sample:
        """Raises one of SENSOR_ERRORS where the system will not say."""
        levels, totals = self._reader.read()
        if self._earlier is None:
            self._earlier = now_s, totals
        elif (elapsed_s := now_s - self._earlier[0]) >= SHORTEST_RATE_WINDOW_S:
            pairs = zip(astuple(self._earlier[1]), astuple(totals), strict=True)
            self._per_s = Paging(*(max(0, new - old) / elapsed_s for old, new in pairs))
            self._earlier = now_s, totals
        return Sample(levels, self._per_s, footprints)

    def footprint(self, pid: int, weights_bytes: int) -> Footprint | None:
        try:
            return self._reader.footprint(pid, weights_bytes)
        except SENSOR_ERRORS:  # it has just exited
            return None
