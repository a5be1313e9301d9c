"""Turns a reader's counters into samples with rates."""

import struct
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Protocol

from scheduler.memory import metal
from scheduler.memory.darwin import DarwinKernel
from scheduler.memory.linux import LinuxReader
from scheduler.memory.macos import MacReader
from scheduler.memory.sample import Footprint, Levels, Paging, Sample
from scheduler.units import MIB

SENSOR_ERRORS = (OSError, LookupError, ValueError, struct.error)
# Over a shorter time, a few pages would look like a flood.
SHORTEST_RATE_WINDOW_S = 0.25
# macOS repeats its last answer for up to a second if it is asked often, by us or by others.
LONGEST_REPEAT_S = 1.25
USUAL_WIRED_SHARE = 1 / 8  # of a Mac's memory, with no model loaded
MOST_WIRED_RISE_BYTES = 16 * MIB  # in one sample, as a departed model's pages stay wired a while
RATES = [field.name for field in fields(Paging)]


class MemoryReader(Protocol):
    """What each operating system has to provide."""

    def read(self) -> tuple[Levels, Paging]: ...
    def footprint(self, pid: int, weights_bytes: int) -> Footprint: ...


def system_reader() -> MemoryReader:
    is_mac = sys.platform == "darwin"
    return MacReader(DarwinKernel(), metal.working_set_bytes) if is_mac else LinuxReader()


class Sensor:
    """Takes samples, and measures a process's footprint."""

    def __init__(self, make_reader: Callable[[], MemoryReader] = system_reader) -> None:
        self._make_reader = make_reader
        self._earlier: tuple[float, Paging] | None = None
        self._per_s = Paging()
        self._system_wired_bytes: int | None = None

    @cached_property
    def _reader(self) -> MemoryReader:
        return self._make_reader()

    def sample(
        self,
        footprints: Mapping[str, Footprint],
        now_s: float,
        foreign: Mapping[str, Footprint] | None = None,
    ) -> Sample:
        """Raises one of SENSOR_ERRORS where the system will not say."""
        levels, totals = self._reader.read()
        sample = Sample(levels, self._rates(totals, now_s), footprints, foreign or {})
        if levels.gpu_limit_bytes is None:  # only a GPU that shares the memory wires weights
            return sample
        return replace(sample, wired_weights_bytes=self._wired_weights_bytes(sample))

    def footprint(self, pid: int, weights_bytes: int) -> Footprint | None:
        try:
            return self._reader.footprint(pid, weights_bytes)
        except SENSOR_ERRORS:  # it has just exited
            return None

    def _rates(self, totals: Paging, now_s: float) -> Paging:
        then_s, earlier = self._earlier = self._earlier or (now_s, totals)
        elapsed_s = now_s - then_s
        if elapsed_s >= (LONGEST_REPEAT_S if totals == earlier else SHORTEST_RATE_WINDOW_S):
            amounts = (getattr(totals, name) - getattr(earlier, name) for name in RATES)
            self._per_s = Paging(*(max(0, amount) / elapsed_s for amount in amounts))
            self._earlier = now_s, totals
        return self._per_s

    def _wired_weights_bytes(self, sample: Sample) -> int:
        """No call says whose pages are wired. What is wired beyond the system's own is weights."""
        wired, system = sample.levels.wired_bytes, self._system_wired_bytes
        if system is None:
            usual = int(sample.levels.total_bytes * USUAL_WIRED_SHARE)
            system = usual if sample.weights_bytes else wired
        elif not sample.weights_bytes:
            system += MOST_WIRED_RISE_BYTES
        self._system_wired_bytes = min(system, wired)
        return min(sample.weights_bytes, wired - self._system_wired_bytes)
