"""What the kernel says of the models' processes and of the daemon's."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

LOOK_EVERY_S = 0.02
LOOKS_PER_LISTING = 10
# A worker that has answered stays runnable until it next gets a core, but uses next to none of it.
TOGETHER_CPU_S = 0.05
PIPES_PER_WORKER = 3


class Overlaps:
    """Finds two processes that are runnable at every look while each of them computes."""

    def __init__(self, holders: Callable[[], Iterable[psutil.Process]]) -> None:
        self.found: list[str] = []
        self.looks = self.looks_at_work = self.most_resident = 0
        self._holders = holders

    def watch(self, is_over: Callable[[], bool]) -> None:
        cpu_at_start: dict[int, float] = {}
        while not is_over():
            holders = list(self._holders())
            self.most_resident = max(self.most_resident, len(holders))
            for _ in range(LOOKS_PER_LISTING):
                busy = {one.pid: cpu_s for one in holders if (cpu_s := _cpu_s_if_runnable(one))}
                self.looks += 1
                self.looks_at_work += bool(busy)
                together = busy if len(busy) > 1 else {}
                cpu_at_start = {pid: cpu_at_start.get(pid, now) for pid, now in together.items()}
                worked = [
                    pid for pid in together if busy[pid] - cpu_at_start[pid] >= TOGETHER_CPU_S
                ]
                if len(worked) > 1:
                    self.found.append(f"{time.strftime('%X')}: processes {worked} compute together")
                    cpu_at_start = {}
                time.sleep(LOOK_EVERY_S)


def _cpu_s_if_runnable(process: psutil.Process) -> float | None:
    with suppress(OSError, psutil.Error):
        for thread in Path(f"/proc/{process.pid}/task").iterdir():
            if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                return sum(process.cpu_times()[:2])
    return None


@dataclass(frozen=True)
class Level:
    own_bytes: int
    descriptors: int  # apart from its workers' pipes


def level(daemon: psutil.Process) -> Level:
    memory = daemon.memory_info()
    pipes = PIPES_PER_WORKER * len(daemon.children())
    return Level(memory.rss - memory.shared, daemon.num_fds() - pipes)


def peak_bytes(daemon: psutil.Process) -> int:
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024
