"""Faults of the disk, and of what the daemon keeps there."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from random import Random

from benchmarks.soak import disk
from benchmarks.soak.requests import STORE, judgment
from benchmarks.soak.rig import Rig


def fill_disk(rig: Rig, random: Random) -> bool:
    with disk.filled(rig.state):
        time.sleep(random.uniform(0.5, 3))
    return True


def delete_on_full_disk(rig: Rig, random: Random) -> bool:
    batch = f"unwanted-{random.getrandbits(32)}"
    rig.store(*(judgment("judge", random, priority="background") for _ in range(50)), batch=batch)
    with disk.filled(rig.state):
        cancel, delete = f"{STORE}/cancel?batch={batch}", f"{STORE}?batch={batch}"
        rig.require("a cancel works", lambda: rig.call("POST", cancel, {})[0] == "done")
        rig.require("a delete works", lambda: rig.call("DELETE", delete, {})[0] == "done")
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
