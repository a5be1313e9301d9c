"""Linux: /proc and cgroups. psutil ignores cgroups and assumes 4 KiB pages, so it is not used."""

import mmap
from dataclasses import dataclass
from pathlib import Path

from scheduler.memory.sample import Footprint, Levels, Paging

KIB = 1024
WIRED = ("Unevictable", "SUnreclaim", "KernelStack", "PageTables")


@dataclass(frozen=True)
class CgroupFiles:
    limits: tuple[str, ...]
    usage: str
    cache: tuple[str, ...]


V1 = CgroupFiles(
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)
V2 = CgroupFiles(("memory.max", "memory.high"), "memory.current", ("inactive_file", "active_file"))


class LinuxReader:
    """Reads memory, paging and footprints on Linux."""

    def __init__(self, root: Path = Path("/"), page_bytes: int = mmap.PAGESIZE) -> None:
        self._proc = root / "proc"
        self._page_bytes = page_bytes
        self._cgroups = _find_cgroups(root)

    def read(self) -> tuple[Levels, Paging]:
        return self._levels(), self._paging()

    def footprint(self, pid: int, weights_bytes: int) -> Footprint:
        status = _table(self._proc / str(pid) / "status")
        anonymous_kib = sum(int(status[key]) for key in ("RssAnon", "RssShmem", "VmSwap"))
        return Footprint(int(status["RssFile"]) * KIB, anonymous_kib * KIB, "/proc/PID/status")

    def _levels(self) -> Levels:
        info = _table(self._proc / "meminfo")

        def amount(key: str) -> int:
            return int(info[key]) * KIB

        total = amount("MemTotal")
        free = min(amount("MemFree"), amount("MemAvailable"))
        cache = amount("MemAvailable") - free
        machine_wired = sum(map(amount, WIRED))
        for folder, files in self._cgroups:
            limit = _limit(folder, files)
            if limit is None or limit >= amount("MemTotal"):
                continue
            total = min(total, limit)
            stat = _table(folder / "memory.stat")
            group_free = max(0, limit - int((folder / files.usage).read_bytes()))
            group_cache = sum(int(stat[key]) for key in files.cache)
            if group_free + group_cache < free + cache:
                free, cache = group_free, group_cache
        return Levels(
            total_bytes=total,
            free_bytes=free,
            cache_bytes=cache,
            # The kernel's own memory lies outside a cgroup's share, as far as there is space.
            wired_bytes=max(0, machine_wired - (amount("MemTotal") - total)),
            swap_used_bytes=amount("SwapTotal") - amount("SwapFree"),
        )

    def _paging(self) -> Paging:
        pages = _table(self._proc / "vmstat")
        # Kernels before 5.9 have one refault counter.
        refaults = pages.get("workingset_refault_file") or pages["workingset_refault"]
        return Paging(
            swap_in_bytes=int(pages["pswpin"]) * self._page_bytes,
            swap_out_bytes=int(pages["pswpout"]) * self._page_bytes,
            compressed_bytes=int(pages.get("zswpout", 0)) * self._page_bytes,
            refault_bytes=int(refaults) * self._page_bytes,
            stall_s=self._stall_s(),
            decompressed_bytes=int(pages.get("zswpin", 0)) * self._page_bytes,
        )

    def _stall_s(self) -> float:
        try:
            some = (self._proc / "pressure/memory").read_text().splitlines()[0]
        except OSError:  # PSI is not built in, or is off
            return 0
        return int(some.rpartition("total=")[2]) / 1e6


def _table(path: Path) -> dict[str, str]:
    rows = (line.split() for line in path.read_text().replace(":", " ").splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1}


def _limit(folder: Path, files: CgroupFiles) -> int | None:
    texts = [(folder / name).read_text().strip() for name in files.limits]
    return min((int(text) for text in texts if text != "max"), default=None)


def _find_cgroups(root: Path) -> list[tuple[Path, CgroupFiles]]:
    """This process's memory cgroup and its ancestors: a limit on any of them binds."""
    found = []
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, files = root / "sys/fs/cgroup", V2
        elif "memory" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/memory", V1
        else:
            continue
        own = Path(path.lstrip("/"))
        folders = (mount / part for part in (own, *own.parents))
        found += [(folder, files) for folder in folders if (folder / files.limits[0]).exists()]
    return found
