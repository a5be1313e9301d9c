"""A short soak, with each kind of fault once."""

import subprocess
import sys
import time
from random import Random

import psutil

from benchmarks.soak import faults
from benchmarks.soak.rig import assembled
from benchmarks.soak.run import Soak, plan
from benchmarks.soak.watch import Overlaps

KINDS = {strike.__name__ for group in faults.GROUPS for strike in group}


def test_no_fault_loses_a_job_hangs_a_request_or_leaves_anything_behind(folder):
    with assembled(folder) as rig:
        result = Soak(rig, seed=1).run(200, len(KINDS))
    assert result.violations == []
    assert result.struck.keys() == KINDS
    assert result.clients.endings["done"] and result.lasting["done"]
    assert result.overlaps.looks_at_work


def test_a_seed_fixes_the_plan():
    assert plan(500, 28, Random(1)) == plan(500, 28, Random(1)) != plan(500, 28, Random(2))


def test_the_watch_sees_two_processes_that_do_compute_together():
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    overlaps = Overlaps(lambda: [psutil.Process(spinner.pid) for spinner in spinners])
    give_up_s = time.monotonic() + 30
    try:
        overlaps.watch(lambda: bool(overlaps.found) or time.monotonic() > give_up_s)
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    assert overlaps.found
