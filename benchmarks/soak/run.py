"""Plans a soak from its seed, carries it out, and checks what must hold."""

import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from random import Random

from benchmarks.soak import faults
from benchmarks.soak.clients import HANG_S, Clients
from benchmarks.soak.rig import Rig, holds_a_model
from benchmarks.soak.watch import Level, Overlaps, level
from scheduler.errors import Fault
from scheduler.units import MIB, size

CLIENTS = 32
STRIKE_WITHIN_S = 10
# The daemon is killed only in the first half, so that a leak has the second in which to show.
LEVELS_AT_SHARES = (0.625, 0.75, 0.875, 1)
MOST_GROWTH_BYTES = 8 * MIB
MOST_MORE_DESCRIPTORS = 4


@dataclass
class Result:
    violations: list[str]
    clients: Clients
    overlaps: Overlaps
    struck: Counter[str] = field(default_factory=Counter)
    levels: dict[int, Level] = field(default_factory=dict)  # by the number of jobs so far

    @property
    def lasting(self) -> Counter[str]:
        ended = self.clients.ended.values()
        return Counter(job.get("error", {}).get("error_type", job["state"]) for job in ended)


def plan(jobs: int, count: int, random: Random) -> dict[int, list[faults.Strike]]:
    """The faults that come before each job. Every kind comes equally often."""
    planned: dict[int, list[faults.Strike]] = {}
    for strike in islice(cycle(one for group in faults.GROUPS for one in group), count):
        last = jobs // 2 if strike is faults.kill_daemon else jobs - 1
        planned.setdefault(random.randint(min(CLIENTS, last), last), []).append(strike)
    return planned


class Soak:
    def __init__(self, rig: Rig, seed: int) -> None:
        rig.start("auto")
        self._rig, self._seed = rig, seed
        self._clients = Clients(rig)
        overlaps = Overlaps(lambda: [*filter(holds_a_model, rig.workers()), *rig.runners()])
        self._result = Result(rig.violations, self._clients, overlaps)
        self._over = threading.Event()

    def run(self, jobs: int, count: int) -> Result:
        result = self._result
        with ThreadPoolExecutor(CLIENTS + len(faults.GROUPS) + 2) as pool:
            watchers = [
                pool.submit(result.overlaps.watch, self._over.is_set),
                pool.submit(self._watch_store),
            ]
            try:
                self._drive(pool, jobs, plan(jobs, count, Random(self._seed)))
            finally:
                self._over.set()
            for watcher in watchers:
                watcher.result()
        self._finish_lasting_jobs()
        self._check()
        return result

    def _drive(
        self, pool: ThreadPoolExecutor, jobs: int, planned: dict[int, list[faults.Strike]]
    ) -> None:
        free = threading.Semaphore(CLIENTS)
        begun: list[Future[None]] = []
        striking: dict[tuple[faults.Strike, ...], Future[None]] = {}
        for number in range(jobs):
            for strike in planned.get(number, ()):
                [group] = (group for group in faults.GROUPS if strike in group)
                if group in striking:
                    striking[group].result()
                striking[group] = pool.submit(self._strike, strike, number)
                begun.append(striking[group])
            for finished in filter(Future.done, striking.values()):
                finished.result()  # raises if the daemon or Ollama did not start again
            free.acquire()
            begun.append(pool.submit(self._clients.run, number, Random(f"{self._seed} {number}")))
            begun[-1].add_done_callback(lambda _: free.release())
            if number + 1 in (int(share * jobs) for share in LEVELS_AT_SHARES):
                while begun:
                    begun.pop().result()
                self._result.levels[number + 1] = level(self._rig.process)

    def _strike(self, strike: faults.Strike, number: int) -> None:
        random = Random(f"{self._seed} {number} {strike.__name__}")
        time.sleep(random.uniform(0, 0.3))  # or it would always come just as a job ends
        give_up_s = time.monotonic() + STRIKE_WITHIN_S
        while time.monotonic() < give_up_s:
            with (self._rig.folder / "faults.log").open("a") as log:
                print(time.strftime("%X"), strike.__name__, file=log)
            with suppress(*faults.MISSED):
                if strike(self._rig, random):
                    self._result.struck[strike.__name__] += 1
                    return
            time.sleep(0.2)

    def _watch_store(self) -> None:
        while not self._over.wait(3):
            self._clients.inspect_store()

    def _finish_lasting_jobs(self) -> None:
        fewest, give_up_s = None, time.monotonic() + HANG_S
        while (waiting := self._clients.inspect_store()) != 0:
            if waiting and waiting != fewest:
                fewest, give_up_s = waiting, time.monotonic() + HANG_S
            if time.monotonic() > give_up_s:
                self._rig.violations.append(f"lasting jobs hang: {waiting} wait")
                return
            time.sleep(0.5)

    def _check(self) -> None:
        rig, result = self._rig, self._result
        result.violations += result.overlaps.found
        first, *_, last = result.levels.values()
        if (growth := last.own_bytes - first.own_bytes) > MOST_GROWTH_BYTES:
            result.violations.append(f"the daemon's memory grew by {size(growth)}")
        if (more := last.descriptors - first.descriptors) > MOST_MORE_DESCRIPTORS:
            result.violations.append(f"the daemon has {more} more descriptors open")
        if result.lasting[Fault.INTERNAL]:
            result.violations.append("a lasting job ended with internal_error")
        workers = rig.workers()
        rig.process.terminate()
        if status := rig.daemon.process.wait(HANG_S):
            result.violations.append(f"the daemon exited with status {status}")
        if any(worker.is_running() for worker in workers):
            result.violations.append("a worker outlived a clean stop")
        if b"Traceback" in rig.daemon.log.read_bytes():
            result.violations.append("the daemon's log has a traceback")
