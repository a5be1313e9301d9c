"""Judges memory pressure from paging traffic, over time.

A level alone says little: a Mac that has once swapped rests at WARN, and gigabytes can sit in swap
for days. So does a burst, which is how the system makes room.
"""

from collections import deque
from enum import IntEnum

from scheduler.core.actions import Reason, Why
from scheduler.memory.sample import KernelLevel, Paging, Sample
from scheduler.units import GIB, MIB

SWAP_BYTES_PER_S = 4 * MIB
HEAVY_BYTES_PER_S = 64 * MIB
REFAULT_BYTES_PER_S = 32 * MIB
STALL_SHARE = 0.1
THRASHING_STALL_SHARE = 0.25
SLOW_DISK_BYTES_PER_S = MIB  # is traffic enough, if programs stall for it that much
LIKE_SIZE_WITHIN = 4  # times

NO_SPARE_AFTER_S = 2
NO_IDLE_MODEL_AFTER_S = 4
THRASHING_AFTER_S = 7
# One sample can hold all the paging of a sleep and a wake.
MOST_S_PER_SAMPLE = 3
MOST_REMEMBERED_S = 10
FORGOTTEN_S_PER_S = 0.5

RESERVE_SHARE = 0.1
LARGEST_RESERVE_BYTES = 2 * GIB
WIRED_WINDOW_S = 30
KEPT_CACHE_SHARE = 1 / 3  # macOS would rather compress programs than have less file cache


class Stage(IntEnum):
    CALM = 0
    NO_SPARE = 1
    NO_IDLE_MODEL = 2  # beside another model
    HOLD = 3  # the machine thrashes: background work waits, and close calls stay with the generator


class PressureGauge:
    """Keeps the latest sample, and the stage of pressure that the samples add up to."""

    def __init__(self, reserve_bytes: int | None) -> None:
        self._reserve_bytes = reserve_bytes
        self.sample: Sample | None = None
        self._sampled_at_s: float | None = None
        self.stage = Stage.CALM
        self.is_thrashing = False  # at the latest sample, and for long enough
        self._strain_s = self._thrashing_s = 0.0
        self._wired: deque[tuple[float, int]] = deque()

    def observe(
        self, sample: Sample | None, now_s: float, *, own_load: bool, is_busy: bool = False
    ) -> None:
        """A load pages out by its nature, and a busy model may stall to read its weights back."""
        elapsed_s = self.seconds_since_sample(now_s)
        self.sample, self._sampled_at_s = sample, now_s
        strains = thrashes = False
        if sample is not None:
            self._note_wired(sample, now_s)
            rereads = not is_busy and _stalls_to_read_back(sample.per_s)
            thrashes = self.is_short and (rereads or _pages_both_ways(sample))
            strains = thrashes or (not own_load and self._is_strained(sample))
        self._strain_s = _add_up(self._strain_s, strains, elapsed_s)
        self._thrashing_s = _add_up(self._thrashing_s, thrashes, elapsed_s)
        self.is_thrashing = thrashes and self.has_just_thrashed
        self.stage = self._next_stage()

    def seconds_since_sample(self, now_s: float) -> float:
        return 0 if self._sampled_at_s is None else now_s - self._sampled_at_s

    @property
    def has_just_thrashed(self) -> bool:
        return self._thrashing_s >= THRASHING_AFTER_S

    @property
    def is_calm(self) -> bool:
        """Calm enough to add a model, which takes more than the stage CALM."""
        if self.sample is None or self.sample.levels.kernel_level is not KernelLevel.NORMAL:
            return False
        return self.stage is Stage.CALM and not self._is_strained(self.sample)

    @property
    def is_short(self) -> bool:
        """Of room. With room to spare, paging is another cgroup's, or old files being read."""
        if (sample := self.sample) is None:
            return False
        enough_bytes: float = 2 * max(self.reserve_bytes, self._usual_reserve_bytes)
        if sample.per_s.compressed_bytes >= HEAVY_BYTES_PER_S:
            enough_bytes = max(enough_bytes, KEPT_CACHE_SHARE * sample.levels.total_bytes)
        is_critical = sample.levels.kernel_level is KernelLevel.CRITICAL
        return is_critical or sample.room_bytes < enough_bytes

    @property
    def reserve_bytes(self) -> int:
        return self._usual_reserve_bytes if self._reserve_bytes is None else self._reserve_bytes

    @property
    def wired_bytes(self) -> int:
        """Wired by others. The lowest of late, as a departed model's pages can linger in it."""
        return self._wired[0][1] if self._wired else 0

    def why(self) -> Why:
        if self.sample is None:
            return Why(Reason.NO_SENSOR)
        return Why(Reason.PRESSURE, room_bytes=self.sample.room_bytes, **self.sample.rates())

    @property
    def _usual_reserve_bytes(self) -> int:
        total_bytes = self.sample.levels.total_bytes if self.sample else 0
        return min(int(total_bytes * RESERVE_SHARE), LARGEST_RESERVE_BYTES)

    def _next_stage(self) -> Stage:
        """A stage lasts until what caused it has been forgotten."""
        if self.is_thrashing or (self.stage is Stage.HOLD and self._thrashing_s):
            return Stage.HOLD
        if self._strain_s >= NO_IDLE_MODEL_AFTER_S:
            return Stage.NO_IDLE_MODEL
        if self._strain_s >= NO_SPARE_AFTER_S or (self.stage and self._strain_s):
            return Stage.NO_SPARE
        return Stage.CALM

    def _is_strained(self, sample: Sample) -> bool:
        per_s = sample.per_s
        has_traffic = (
            per_s.swap_out_bytes >= SWAP_BYTES_PER_S
            or per_s.compressed_bytes >= HEAVY_BYTES_PER_S
            or per_s.refault_bytes >= REFAULT_BYTES_PER_S
            or per_s.stall_s >= STALL_SHARE
        )
        return has_traffic and (
            self.is_short or sample.levels.kernel_level is not KernelLevel.NORMAL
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


def _add_up(seconds: float, goes_on: bool, elapsed_s: float) -> float:
    """How long something has gone on of late."""
    if goes_on:
        return min(seconds + min(elapsed_s, MOST_S_PER_SAMPLE), MOST_REMEMBERED_S)
    return max(0, seconds - elapsed_s * FORGOTTEN_S_PER_S)


def _stalls_to_read_back(per_s: Paging) -> bool:
    """With no swap, it is files that go out and come back, and only their return is counted."""
    return per_s.stall_s >= THRASHING_STALL_SHARE and per_s.refault_bytes >= SWAP_BYTES_PER_S


def _pages_both_ways(sample: Sample) -> bool:
    """Pages going out and coming straight back. One-way traffic only makes room."""
    per_s = sample.per_s
    if min(per_s.compressed_bytes, per_s.decompressed_bytes) >= HEAVY_BYTES_PER_S:
        return True
    has_compressor = sample.levels.compressed_bytes > 0
    if has_compressor and per_s.decompressed_bytes * LIKE_SIZE_WITHIN < per_s.swap_in_bytes:
        return False  # macOS swaps both ways to empty a swap file, and no program waits for that
    less, more = sorted((per_s.swap_in_bytes, per_s.swap_out_bytes))
    # Linux keeps its copy in swap of a page that is only read, and drops that page again with no
    # write. So what comes in, and finds no room, pushes as much out.
    if not has_compressor and per_s.swap_in_bytes * THRASHING_AFTER_S > sample.room_bytes:
        less = more = per_s.swap_in_bytes
    least = SLOW_DISK_BYTES_PER_S if per_s.stall_s >= THRASHING_STALL_SHARE else SWAP_BYTES_PER_S
    return less >= max(least, min(more / LIKE_SIZE_WITHIN, HEAVY_BYTES_PER_S))
