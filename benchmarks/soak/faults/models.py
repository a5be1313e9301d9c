"""Faults of a model's file, and of the memory that it is loaded into."""

import mmap
import os
import shutil
import time
from pathlib import Path
from random import Random

import psutil

from benchmarks.soak.requests import URGENT, judgment
from benchmarks.soak.rig import Rig
from scheduler.launch import comes_true
from scheduler.units import MIB

MADV_PAGEOUT = 21  # Linux's; Python has no name for it


def _rename_into_place(rig: Rig, source: Path) -> None:
    shutil.copyfile(source, rig.folder / "next").replace(rig.replaceable)


def _store_some(rig: Rig, random: Random) -> None:
    """So that the fault is sure to meet stored jobs."""
    for _ in range(3):
        rig.store(judgment("sliding", random, **URGENT))


def replace_model(rig: Rig, random: Random) -> bool:
    """By a model of either kind: renamed into place, or copied over the mapped file."""
    source = random.choice(rig.tiny)
    if random.random() < 0.5:
        shutil.copy(source, rig.replaceable)
    else:
        _rename_into_place(rig, source)
    return True


def enlarge_model(rig: Rig, random: Random) -> bool:
    """The larger one is over the budget, whenever the daemon has one."""

    def is_over_budget() -> bool:
        status = rig.get("/hotseat/status")
        held = status and status["models"]["sliding"]["footprint"]
        budget_bytes = held and status["memory"]["budget_bytes"]
        return bool(budget_bytes) and held["mapped_bytes"] + held["anonymous_bytes"] > budget_bytes

    _rename_into_place(rig, rig.larger)
    if comes_true(is_over_budget, random.uniform(2, 4), 0.25):
        rig.violation("a model over the budget was loaded")
    _rename_into_place(rig, rig.tiny[0])
    return True


def hide_model(rig: Rig, random: Random) -> bool:
    away = rig.replaceable.rename(rig.folder / "away")
    _store_some(rig, random)
    time.sleep(random.uniform(1, 4))
    away.rename(rig.replaceable)
    return True


def chmod_model(rig: Rig, random: Random) -> bool:
    rig.replaceable.chmod(0o400)
    _store_some(rig, random)
    time.sleep(random.uniform(1, 3))
    rig.replaceable.chmod(0o644)
    return True


def read_files(rig: Rig, random: Random) -> bool:
    """Each pass drops the file's pages, so the kernel counts the next as refaults."""
    with (rig.folder / "other").open("w+b") as file:
        file.write(random.randbytes(32 * MIB))
        os.fsync(file.fileno())
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages, rig.a_load() as pid:
            until_s = time.monotonic() + random.uniform(2, 3)
            while time.monotonic() < until_s:
                pages[:: mmap.PAGESIZE]
                pages.madvise(MADV_PAGEOUT)
    return bool(pid)


def swell_models(rig: Rig, random: Random) -> bool:
    """For a moment each seems larger than the machine, and one is first measured just then."""
    with rig.a_load() as pid, rig.strain.made_up(more_held_bytes=psutil.virtual_memory().total):
        time.sleep(random.uniform(2, 4) if pid else 0)
    return bool(pid)


def strain_memory(rig: Rig, random: Random) -> bool:
    with rig.strain.made_up(swap_bytes_per_s=300 * MIB, room_bytes=64 * MIB):
        time.sleep(random.uniform(1, 10))
    return True
