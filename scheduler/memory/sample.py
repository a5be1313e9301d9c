"""One description of memory for every operating system."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum


class KernelLevel(StrEnum):
    NORMAL = "normal"
    WARN = "warn"
    CRITICAL = "critical"


@dataclass(frozen=True, slots=True)
class Footprint:
    """A model's memory. The kernel can drop mapped pages; anonymous ones can only go to swap."""

    mapped_bytes: int
    anonymous_bytes: int
    source: str
    is_measured: bool = True  # False where its process cannot be seen, so that this is a guess

    @property
    def total_bytes(self) -> int:
        return self.mapped_bytes + self.anonymous_bytes


@dataclass(frozen=True, slots=True)
class Levels:
    """How memory is divided at one moment."""

    total_bytes: int  # physical memory, or the cgroup's limit where that is lower
    free_bytes: int
    cache_bytes: int  # reclaimable, mapped weights included
    wired_bytes: int = 0  # can never be paged out
    compressed_bytes: int = 0
    swap_used_bytes: int = 0
    gpu_limit_bytes: int | None = None
    kernel_level: KernelLevel = KernelLevel.NORMAL


@dataclass(frozen=True, slots=True)
class Paging:
    """Paging traffic: totals since boot from a reader, amounts per second in a Sample."""

    swap_in_bytes: float = 0
    swap_out_bytes: float = 0
    compressed_bytes: float = 0
    refault_bytes: float = 0  # on macOS, mapped files read for the first time as well
    stall_s: float = 0
    decompressed_bytes: float = 0


@dataclass(frozen=True, slots=True)
class Sample:
    """Memory at one moment, with the models that are in it."""

    levels: Levels
    per_s: Paging = Paging()
    footprints: Mapping[str, Footprint] = field(default_factory=dict)
    # Models that other programs have loaded in an engine that we share.
    foreign: Mapping[str, Footprint] = field(default_factory=dict)
    wired_weights_bytes: int = 0  # those have left the file cache

    @property
    def weights_bytes(self) -> int:
        models = (*self.footprints.values(), *self.foreign.values())
        return sum(footprint.mapped_bytes for footprint in models)

    @property
    def foreign_bytes(self) -> int:
        return sum(footprint.total_bytes for footprint in self.foreign.values())

    @property
    def room_bytes(self) -> int:
        """Free and reclaimable memory, less the weights that are cached or will be read back."""
        unwired_bytes = self.weights_bytes - self.wired_weights_bytes
        return max(0, self.levels.free_bytes + self.levels.cache_bytes - unwired_bytes)

    def rates(self) -> dict[str, float]:
        """Those that show pressure, by the names that status and the history give them."""
        return {
            "swap_out_bytes_per_s": self.per_s.swap_out_bytes,
            "compressed_bytes_per_s": self.per_s.compressed_bytes,
            "refault_bytes_per_s": self.per_s.refault_bytes,
            "stall_share": self.per_s.stall_s,
        }

    def without(self, model: str) -> "Sample":
        """As it will read once that model has gone."""
        others = dict(self.footprints)
        if (gone := others.pop(model, None)) is None:
            return self
        unwired_bytes = min(gone.mapped_bytes, self.wired_weights_bytes)
        levels = replace(
            self.levels,
            free_bytes=self.levels.free_bytes + gone.anonymous_bytes,
            cache_bytes=self.levels.cache_bytes + unwired_bytes,
        )
        wired_bytes = self.wired_weights_bytes - unwired_bytes
        return replace(self, levels=levels, footprints=others, wired_weights_bytes=wired_bytes)
