"""A short soak, with each kind of fault once."""

import subprocess
import sys
import time
from pathlib import Path
from random import Random

import psutil

from benchmarks.soak import faults
from benchmarks.soak.run import plan
from benchmarks.soak.watch import Overlaps


def test_no_fault_loses_a_job_hangs_a_request_or_leaves_anything_behind():
    command = ["-m", "benchmarks.soak", "--jobs", "200", "--faults", str(len(faults.KINDS))]
    done = subprocess.run(
        [sys.executable, *command], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [kind for kind in faults.KINDS if f" {kind.__name__} 1" not in done.stdout] == []
    assert done.stdout.count(" done ") == 2  # of the jobs, and of the lasting jobs
    assert " 0 with one at work" not in done.stdout


def test_a_seed_fixes_the_plan():
    assert plan(500, 62, Random(1)) == plan(500, 62, Random(1)) != plan(500, 62, Random(2))


def test_a_plan_keeps_a_groups_faults_apart_and_the_early_ones_early():
    for count in range(100):
        planned = plan(1000, count, Random(count))
        assert sum(len(wave) for _, wave in planned) == count
        for before, wave in planned:
            assert all(len(set(wave) & set(group)) <= 1 for group in faults.GROUPS)
            assert before <= 500 or not set(wave) & set(faults.EARLY)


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
