"""Compares our reading of a Mac's memory with what Apple's own tools print."""

import re
import subprocess
from collections.abc import Iterator

from scheduler.memory.sample import Levels, Paging
from scheduler.memory.sensor import SENSOR_ERRORS, system_reader
from scheduler.setup.findings import Finding, Level
from scheduler.units import MIB, size

# Memory moves between the two readings.
TOLERANCE_SHARE = 0.03
COMMAND_WITHIN_S = 10


def check() -> Iterator[Finding]:
    def run(*command: str) -> str:
        return subprocess.check_output(command, text=True, timeout=COMMAND_WITHIN_S)

    try:
        vm_stat = run("/usr/bin/vm_stat")
        sysctl = run("/usr/sbin/sysctl", "hw.memsize", "vm.swapusage")
        yield from compare(*system_reader().read(), vm_stat, sysctl)
    except (*SENSOR_ERRORS, subprocess.SubprocessError) as error:
        yield Finding(Level.FAULT, "memory", f"Cannot compare with vm_stat: {error!r}.")


def compare(levels: Levels, totals: Paging, vm_stat: str, sysctl: str) -> Iterator[Finding]:
    [page_bytes] = map(int, re.findall(r"page size of (\d+) bytes", vm_stat))
    rows = re.findall(r"^(.+?):\s+(\d+)\.$", vm_stat, re.MULTILINE)
    theirs = {name: int(pages) * page_bytes for name, pages in rows}
    [memory_bytes] = map(int, re.findall(r"hw\.memsize: (\d+)", sysctl))
    [swap_mib] = re.findall(r"used = (\d+)[.,]\d+M", sysctl)
    pairs = {
        "memory": (levels.total_bytes, memory_bytes),
        "free": (levels.free_bytes, theirs["Pages free"] + theirs["Pages purgeable"]),
        "file-backed": (levels.cache_bytes, theirs["File-backed pages"]),
        "wired": (levels.wired_bytes, theirs["Pages wired down"]),
        "compressed": (levels.compressed_bytes, theirs["Pages occupied by compressor"]),
        "swapped in": (totals.swap_in_bytes, theirs["Swapins"]),
        "swapped out": (totals.swap_out_bytes, theirs["Swapouts"]),
        "swap used": (levels.swap_used_bytes, int(swap_mib) * MIB),
    }
    differences = [
        f"{name} is {size(ours)} against {size(apples)}"
        for name, (ours, apples) in pairs.items()
        if abs(ours - apples) > TOLERANCE_SHARE * memory_bytes
    ]
    if not differences:
        yield Finding(Level.OK, "memory", "Our readings agree with vm_stat and sysctl.")
        return
    yield Finding(
        Level.FAULT,
        "memory",
        f"Our readings differ from vm_stat and sysctl: {'; '.join(differences)}. If that lasts, "
        'set `memory.residency = "one"` and please report it.',
    )
