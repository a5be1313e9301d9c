"""macOS: decodes what the kernel returns.

psutil is not used: its `available` ignores the compressor, and its swap counters are page-ins
and page-outs, which include ordinary file reads.
"""

import struct
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol

from scheduler.memory.sample import Footprint, KernelLevel, Levels, Paging
from scheduler.units import GIB, MIB

VM_STATISTICS = struct.Struct("=4I9Q2I4Q4IQ")
SWAP_USAGE = struct.Struct("=QQQII")  # total, available, used, page size, encrypted
RUSAGE_V4 = struct.Struct("=16s35Q")
PHYS_FOOTPRINT_FIELD = 8
KERNEL_LEVELS = {1: KernelLevel.NORMAL, 2: KernelLevel.WARN, 4: KernelLevel.CRITICAL}


class VmStatistics(NamedTuple):
    """`vm_statistics64`, in pages of the kernel's size."""

    free: int  # speculative pages included
    active: int
    inactive: int
    wired: int
    zero_fills: int
    reactivations: int
    pageins: int
    pageouts: int
    faults: int
    cow_faults: int
    lookups: int
    hits: int
    purges: int
    purgeable: int
    speculative: int
    decompressions: int
    compressions: int
    swapins: int
    swapouts: int
    compressor: int
    throttled: int
    file_backed: int  # speculative pages included
    anonymous: int
    uncompressed_in_compressor: int


class Kernel(Protocol):
    """The system calls that a Mac's reader needs."""

    def sysctl(self, name: str) -> bytes: ...
    def vm_statistics(self) -> bytes: ...
    def page_bytes(self) -> int: ...
    def rusage(self, pid: int) -> bytes: ...


class MacReader:
    """Reads memory, paging and footprints on macOS."""

    def __init__(self, kernel: Kernel, ask_metal: Callable[[], int] = lambda: 0) -> None:
        self._kernel, self._ask_metal = kernel, cache(ask_metal)
        self._page_bytes = kernel.page_bytes()
        self._total_bytes = self._integer("hw.memsize")

    def read(self) -> tuple[Levels, Paging]:
        vm = VmStatistics(*VM_STATISTICS.unpack(self._kernel.vm_statistics()))
        page = self._page_bytes
        levels = Levels(
            total_bytes=self._total_bytes,
            free_bytes=(vm.free - vm.speculative + vm.purgeable) * page,
            cache_bytes=vm.file_backed * page,
            wired_bytes=vm.wired * page,
            compressed_bytes=vm.compressor * page,
            swap_used_bytes=SWAP_USAGE.unpack(self._kernel.sysctl("vm.swapusage"))[2],
            gpu_limit_bytes=self._gpu_limit_bytes(),
            kernel_level=KERNEL_LEVELS[self._integer("kern.memorystatus_vm_pressure_level")],
        )
        paging = Paging(
            swap_in_bytes=vm.swapins * page,
            swap_out_bytes=vm.swapouts * page,
            compressed_bytes=vm.compressions * page,
            decompressed_bytes=vm.decompressions * page,
            refault_bytes=vm.pageins * page,
        )
        return levels, paging

    def footprint(self, pid: int, weights_bytes: int) -> Footprint:
        """`phys_footprint` leaves out clean file pages, so the weights count by their size."""
        anonymous_bytes = RUSAGE_V4.unpack(self._kernel.rusage(pid))[PHYS_FOOTPRINT_FIELD]
        return Footprint(weights_bytes, anonymous_bytes, "weights' size and phys_footprint")

    def _gpu_limit_bytes(self) -> int | None:
        """Metal's working set: the user's override, Metal's own figure, or its usual share."""
        if not self._integer("hw.optional.arm64"):
            return None
        if override_mib := self._integer("iogpu.wired_limit_mb"):
            return override_mib * MIB
        total = self._total_bytes
        return self._ask_metal() or (total * 3 // 4 if total > 32 * GIB else total * 2 // 3)

    def _integer(self, name: str) -> int:
        return int.from_bytes(self._kernel.sysctl(name), "little")
