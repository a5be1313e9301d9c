"""Reads samples as calm or strained, with hysteresis.

Only rates and the kernel's own level count. Gigabytes can sit in swap for days and do no harm.
"""

import math
from collections import deque
from enum import IntEnum

from scheduler.core.actions import Reason, Why
from scheduler.memory.sample import KernelLevel, Sample
from scheduler.units import GIB, MIB

SWAP_BYTES_PER_S = 4 * MIB
COMPRESSED_BYTES_PER_S = 64 * MIB
REFAULT_BYTES_PER_S = 32 * MIB
STALL_SHARE = 0.1
RESERVE_SHARE = 0.1
LARGEST_RESERVE_BYTES = 2 * GIB
CALM_AFTER_S = 30
WIRED_WINDOW_S = 30


class Stage(IntEnum):
    """Each strained sample goes one stage further."""

    CALM = 0
    NO_SPARE = 1
    NO_IDLE_MODEL = 2
    HOLD = 3  # background work waits, and close calls stay with the generator


class PressureGauge:
    """Keeps the latest sample, and the stage of pressure that the samples add up to."""

    def __init__(self, reserve_bytes: int | None) -> None:
        self._reserve_bytes = reserve_bytes
        self.sample: Sample | None = None
        self.stage = Stage.CALM
        self.strained_at_s = -math.inf
        self._wired: deque[tuple[float, int]] = deque()

    def observe(self, sample: Sample | None, now_s: float, *, own_load: bool) -> None:
        """A load pages by its nature, so `own_load` keeps its traffic from counting."""
        self.sample = sample
        strained = False
        if sample is not None:
            self._note_wired(sample, now_s)
            critical = sample.levels.kernel_level is KernelLevel.CRITICAL
            strained = critical or (not own_load and self._is_strained(sample))
        if strained:
            self.strained_at_s = now_s
            self.stage = Stage(min(self.stage + 1, Stage.HOLD))
        elif now_s - self.strained_at_s >= CALM_AFTER_S:
            self.stage = Stage.CALM

    @property
    def is_calm(self) -> bool:
        """A load's own paging sheds nothing, but it is no time to add a model either."""
        return self.stage is Stage.CALM and not (
            self.sample is None or self._is_strained(self.sample)
        )

    @property
    def reserve_bytes(self) -> int:
        if self._reserve_bytes is not None:
            return self._reserve_bytes
        total_bytes = self.sample.levels.total_bytes if self.sample else 0
        return min(int(total_bytes * RESERVE_SHARE), LARGEST_RESERVE_BYTES)

    @property
    def wired_bytes(self) -> int:
        """Wired by others. The lowest of late, as a departed model's pages can linger in it."""
        return self._wired[0][1] if self._wired else 0

    def why(self) -> Why:
        if self.sample is None:
            return Why(Reason.NO_SENSOR)
        reason = Reason.CALM if self.is_calm else Reason.PRESSURE
        return Why(reason, room_bytes=self.sample.room_bytes, **self.sample.rates())

    def _is_strained(self, sample: Sample) -> bool:
        per_s = sample.per_s
        if sample.levels.kernel_level is not KernelLevel.NORMAL:
            return True
        if per_s.swap_out_bytes >= SWAP_BYTES_PER_S:
            return True
        # With room to spare, these are another cgroup's trouble or old files being read again.
        return sample.room_bytes < 2 * self.reserve_bytes and (
            per_s.compressed_bytes >= COMPRESSED_BYTES_PER_S
            or per_s.refault_bytes >= REFAULT_BYTES_PER_S
            or per_s.stall_s >= STALL_SHARE
        )

    def _note_wired(self, sample: Sample, now_s: float) -> None:
        # Only a GPU that shares the machine's memory wires our models.
        models = (*sample.footprints.values(), *sample.foreign.values())
        ours = models if sample.levels.gpu_limit_bytes else ()
        wired = max(0, sample.levels.wired_bytes - sum(held.total_bytes for held in ours))
        while self._wired and self._wired[-1][1] >= wired:
            self._wired.pop()
        self._wired.append((now_s, wired))
        while now_s - self._wired[0][0] > WIRED_WINDOW_S:
            self._wired.popleft()


def is_thrashing(sample: Sample) -> bool:
    """Pages going out and coming straight back. One-way traffic only makes room."""
    both_ways = min(sample.per_s.swap_in_bytes, sample.per_s.swap_out_bytes) >= SWAP_BYTES_PER_S
    return both_ways or sample.levels.kernel_level is KernelLevel.CRITICAL
