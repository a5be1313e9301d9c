"""The faults. Each returns whether it found something to strike."""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from random import Random

import psutil

from benchmarks.soak.rig import STALL_S, Rig, holds_a_model
from tests.support.daemons import chat, is_gone, send_only

ORPHAN_AFTER_S = 5
DAY_S = 24 * 3600
Strike = Callable[[Rig, Random], bool]


def kill_worker(rig: Rig, random: Random) -> bool:
    if victims := rig.workers() + rig.runners():
        random.choice(victims).kill()
    return bool(victims)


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
    give_up_s = time.monotonic() + ORPHAN_AFTER_S
    while not all(map(is_gone, workers)) and time.monotonic() < give_up_s:
        time.sleep(0.05)
    for orphan in [worker for worker in workers if not is_gone(worker)]:
        rig.violations.append(f"a worker outlived its daemon, and is {orphan.status()}")
        orphan.kill()
    rig.start("auto" if rig.residency == "one" else "one")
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


def fill_disk(rig: Rig, random: Random) -> bool:
    """Every write past the limit fails, for the daemon and its workers alone."""

    def limit(size_bytes: int) -> None:
        rig.process.rlimit(psutil.RLIMIT_FSIZE, (size_bytes, psutil.RLIM_INFINITY))
        for worker in rig.workers():
            with suppress(psutil.NoSuchProcess):
                worker.rlimit(psutil.RLIMIT_FSIZE, (size_bytes, psutil.RLIM_INFINITY))

    limit(random.choice([0, random.randrange((rig.state / "jobs.db").stat().st_size + 1)]))
    time.sleep(random.uniform(0.5, 3))
    limit(psutil.RLIM_INFINITY)
    return True


def replace_model(rig: Rig, random: Random) -> bool:
    """By a model of either kind: renamed into place, or copied over the mapped file."""
    source = random.choice(rig.tiny)
    if random.random() < 0.5:
        shutil.copy(source, rig.replaceable)
    else:
        shutil.copyfile(source, rig.folder / "next").replace(rig.replaceable)
    return True


def damage_snapshot(rig: Rig, random: Random) -> bool:
    snapshots = sorted((rig.state / "snapshots").glob("v*-*"))
    for path in snapshots:
        with suppress(FileNotFoundError), path.open("r+b") as file:
            file.seek(random.randrange(path.stat().st_size + 1))
            file.write(random.randbytes(64)) if random.random() < 0.5 else file.truncate()
    return bool(snapshots)


def lock_database(rig: Rig, random: Random) -> bool:
    path = rig.state / random.choice(["jobs.db", "history.db"])
    with closing(sqlite3.connect(path)) as database:
        database.execute("BEGIN EXCLUSIVE")
        time.sleep(random.uniform(0.5, 4))
    return True


def damage_history(rig: Rig, random: Random) -> bool:
    with (path := rig.state / "history.db").open("r+b") as file:
        file.seek(random.randrange(path.stat().st_size + 1))
        file.write(random.randbytes(8192))
    return True


def damage_jobs(rig: Rig, random: Random) -> bool:
    """The damage is then undone, as from a backup, and every job must still be there."""
    path = rig.state / "jobs.db"
    with path.open("r+b", buffering=0) as file:
        with closing(sqlite3.connect(path)) as database:
            database.execute("BEGIN EXCLUSIVE")  # between two of the daemon's transactions
            intact = os.pread(file.fileno(), 1024, 0)
            os.pwrite(file.fileno(), random.randbytes(len(intact)), 0)
        time.sleep(random.uniform(0.5, 3))
        os.pwrite(file.fileno(), intact, 0)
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


def disconnect(rig: Rig, random: Random) -> bool:
    model = random.choice(["writer", "sliding", "recurrent"])
    body = chat("Count to a thousand.", model=model, stream=random.random() < 0.5)
    with send_only(rig.daemon, "/v1/chat/completions", body):
        time.sleep(random.uniform(0, 1.5))
    return True


def stall_reader(rig: Rig, random: Random) -> bool:
    """The reply is larger than the socket's buffer."""
    body = chat(model="recurrent", stream=True, max_tokens=200, logprobs=True, top_logprobs=20)
    with send_only(rig.daemon, "/v1/chat/completions", body):
        time.sleep(random.uniform(2, 5))
    return True


# The faults of one group come one at a time, and those of different groups overlap.
GROUPS: tuple[tuple[Strike, ...], ...] = (
    (kill_worker, freeze_worker, kill_daemon, fill_disk),
    (restart_ollama, replace_model, clock_back, clock_forward),
    (damage_snapshot, lock_database, damage_history, damage_jobs),
    (disconnect, stall_reader),
)
# A victim can end, and a file be busy or damaged already, just as the fault strikes.
MISSED = (psutil.NoSuchProcess, sqlite3.DatabaseError, ConnectionError, FileNotFoundError)
