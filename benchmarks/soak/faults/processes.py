"""Faults of workers, of the daemon, of Ollama and of the clock."""

import time
from contextlib import suppress
from random import Random

import psutil

from benchmarks.soak.requests import CHAT, UNREAD_STREAM, URGENT, judgment
from benchmarks.soak.rig import HANG_S, STALL_S, Rig, holds_a_model
from scheduler.errors import Fault
from scheduler.launch import comes_true
from tests.support.daemons import is_gone, send_only

ORPHAN_AFTER_S = 5
DAY_S = 24 * 3600


def kill_worker(rig: Rig, random: Random) -> bool:
    if victims := rig.workers() + rig.runners():
        random.choice(victims).kill()
    return bool(victims)


def kill_loading_worker(rig: Rig, random: Random) -> bool:
    with rig.a_load() as pid:
        if pid:
            psutil.Process(pid).kill()
    return bool(pid)


def freeze_worker(rig: Rig, random: Random) -> bool:
    """Ours stay frozen for good. Only Ollama can end its runner, so that one thaws."""
    runners = rig.runners()
    if victims := rig.workers() + runners:
        (victim := random.choice(victims)).suspend()
        if victim in runners:
            time.sleep(random.uniform(0, 1.5 * STALL_S))
            with suppress(psutil.NoSuchProcess):
                victim.resume()
    return bool(victims)


def kill_daemon(rig: Rig, random: Random) -> bool:
    rig.is_up = False
    rig.process.suspend()  # so that it starts no worker that the list would miss
    workers = rig.workers()
    rig.daemon.process.kill()
    rig.daemon.process.wait()
    rig.clock.clean_up_after(rig.process.pid)
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            if not holds_a_model(worker):  # it may have been frozen before its first line ran
                worker.resume()
    comes_true(lambda: all(map(is_gone, workers)), ORPHAN_AFTER_S)
    for orphan in [worker for worker in workers if not is_gone(worker)]:
        rig.violation(f"a worker outlived its daemon, and is {orphan.status()}")
        orphan.kill()
    rig.start()
    return True


def drain_with_stalled_reader(rig: Rig, random: Random) -> bool:
    """A restart, as `hotseat service restart` does it."""
    with send_only(rig.daemon, CHAT, UNREAD_STREAM | {"hotseat": URGENT}) as reader:
        reader.settimeout(HANG_S)
        reader.recv(1)
        rig.is_up = False
        rig.require("the drain ends", lambda: rig.call("POST", "/hotseat/drain", {})[0] == "done")
        rig.stop()
    rig.start()
    return True


def restart_ollama(rig: Rig, random: Random) -> bool:
    if random.random() < 0.5:  # as a service manager ends one that will not stop
        server = psutil.Process(rig.ollama.process.pid)
        server.suspend()
        for process in (*server.children(recursive=True), server):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        rig.ollama.process.wait()
    rig.ollama.stop()
    time.sleep(random.uniform(0, 1))
    rig.ollama.start()
    return True


def store_for_absent_ollama(rig: Rig, random: Random) -> bool:
    def store(model: str, **options: float) -> str:
        return rig.store(judgment(model, random, **URGENT, **options))

    rig.ollama.stop()
    store("writer")
    time.sleep(2)  # so that the others come to find it waiting
    overdue, other = store("writer", deadline_s=1), store("judge", deadline_s=600)
    rig.require("a stored job for the judge is done", lambda: rig.outcome(other) == "done")
    rig.require("a stored job ends at its deadline", lambda: rig.outcome(overdue) == Fault.DEADLINE)
    rig.ollama.start()
    return True


def clock_back(rig: Rig, random: Random) -> bool:
    rig.clock.move(-random.choice([3600, 9 * DAY_S]))
    time.sleep(1)
    return True


def clock_forward(rig: Rig, random: Random) -> bool:
    """Both jumps together are short of `limits.keep_results`, so no result is due to go."""
    rig.clock.move(random.choice([3600, 20 * DAY_S]))
    time.sleep(1)
    return True
