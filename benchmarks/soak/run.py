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
from benchmarks.soak.clients import Clients
from benchmarks.soak.recovery import seconds_until_normal
from benchmarks.soak.requests import outcome_of
from benchmarks.soak.rig import HANG_S, Rig, holds_a_model
from benchmarks.soak.watch import Level, Overlaps, level, peak_bytes
from scheduler.units import MIB, size

CLIENTS = 32
STRIKE_WITHIN_S = 40
# One daemon, started afresh, has the second half of the jobs, in which a leak can show.
RESTART_AT_SHARE = 0.5
LEVELS_AT_SHARES = (0.625, 0.75, 0.875, 1)
MOST_GROWTH_BYTES = 8 * MIB
MOST_MORE_DESCRIPTORS = 4
MOST_PEAK_BYTES = 450 * MIB  # the daemon at rest, 256 MiB of requests, and buffers and copies

Wave = list[faults.Strike]


@dataclass
class Result:
    violations: list[str]
    clients: Clients
    overlaps: Overlaps
    struck: Counter[str] = field(default_factory=Counter)
    levels: dict[int, Level] = field(default_factory=dict)  # by the number of jobs so far
    recoveries: list[tuple[float, str]] = field(default_factory=list)  # seconds, after which faults
    peak_bytes: int = 0

    @property
    def lasting(self) -> Counter[str]:
        return Counter(map(outcome_of, self.clients.ended.values()))


def plan(jobs: int, count: int, random: Random) -> list[tuple[int, Wave]]:
    """Each wave of faults, with the job that it comes before. Every kind comes equally often."""
    strikes = list(islice(cycle(faults.KINDS), count))
    groups = [[strike for strike in strikes if strike in group] for group in faults.GROUPS]
    waves: list[Wave] = [[] for _ in max(groups, key=len)]
    for group in groups:
        free = list(range(len(waves)))
        for strike in sorted(group, key=lambda strike: strike not in faults.EARLY):
            early = [index for index in free if index < len(waves) / 2]
            free.remove(index := random.choice(early if strike in faults.EARLY else free))
            waves[index].append(strike)
    return [(jobs * index // len(waves), wave) for index, wave in enumerate(waves)]


class Soak:
    def __init__(self, rig: Rig, seed: int) -> None:
        rig.start()
        self._rig, self._seed = rig, seed
        self._clients = Clients(rig)
        overlaps = Overlaps(lambda: [*filter(holds_a_model, rig.workers()), *rig.runners()])
        self._result = Result(rig.violations, self._clients, overlaps)
        self._over = threading.Event()

    def run(self, jobs: int, count: int) -> Result:
        result = self._result
        with ThreadPoolExecutor(CLIENTS + 3) as pool:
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

    def _drive(self, pool: ThreadPoolExecutor, jobs: int, planned: list[tuple[int, Wave]]) -> None:
        free = threading.Semaphore(CLIENTS)
        begun: list[Future[None]] = []
        striking: Future[None] | None = None
        pauses = {int(share * jobs): share for share in (RESTART_AT_SHARE, *LEVELS_AT_SHARES)}
        for number in range(jobs):
            for wave in (wave for before, wave in planned if before == number):
                if striking:
                    striking.result()
                begun.append(striking := pool.submit(self._wave, wave, number))
            if striking and striking.done():
                striking.result()  # raises if the daemon or Ollama did not start again
            free.acquire()
            begun.append(pool.submit(self._clients.run, number, Random(f"{self._seed} {number}")))
            begun[-1].add_done_callback(lambda _: free.release())
            if share := pauses.get(number + 1):
                while begun:
                    begun.pop().result()
                if share == RESTART_AT_SHARE:
                    self._rig.stop()
                    self._rig.start()
                else:
                    self._result.levels[number + 1] = level(self._rig.process)

    def _wave(self, wave: Wave, number: int) -> None:
        """No other fault comes until service is normal, so none can hide or excuse a delay."""
        rig, result, names = self._rig, self._result, ", ".join(one.__name__ for one in wave)
        with ThreadPoolExecutor(len(wave)) as pool:
            list(pool.map(lambda strike: self._strike(strike, number), wave))
        result.recoveries.append(
            (seconds_until_normal(rig, Random(f"{self._seed} after {number}"), names), names)
        )
        result.peak_bytes = max(result.peak_bytes, peak_bytes(rig.process))
        self._log("normal again")

    def _log(self, what: str) -> None:
        with (self._rig.folder / "faults.log").open("a") as log:
            print(time.strftime("%X"), what, file=log)

    def _strike(self, strike: faults.Strike, number: int) -> None:
        threading.current_thread().name = strike.__name__
        random = Random(f"{self._seed} {number} {strike.__name__}")
        time.sleep(random.uniform(0.2, 1.2))  # so that the faults of a wave come in any order
        give_up_s = time.monotonic() + STRIKE_WITHIN_S
        while time.monotonic() < give_up_s:
            self._log(strike.__name__)
            with suppress(*faults.MISSED):
                if strike(self._rig, random):
                    self._result.struck[strike.__name__] += 1
                    self._log(f"{strike.__name__} has gone")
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
                self._rig.violation(f"lasting jobs hang: {waiting} wait")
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
        if result.peak_bytes > MOST_PEAK_BYTES:
            result.violations.append(f"the daemon's memory reached {size(result.peak_bytes)}")
        rig.stop()
        if b"Traceback" in rig.daemon.log.read_bytes():
            result.violations.append("the daemon's log has a traceback")
