"""python -m benchmarks.soak --jobs 5000 --faults 217 --seed 1"""

import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import cyclopts

from benchmarks.soak.disk import start_again_with_own_mounts
from benchmarks.soak.rig import assembled
from benchmarks.soak.run import Soak
from scheduler.units import MIB


def listed(counts: Counter[str]) -> str:
    return f"{counts.total()}: " + ", ".join(f"{name} {n}" for name, n in counts.most_common())


def main(*, jobs: int = 5000, faults: int = 217, seed: int = 1) -> None:
    """Exits with 1 if anything that must hold did not, and then keeps the logs."""
    if jobs < 8:
        sys.exit("--jobs must be 8 or more.")
    start_again_with_own_mounts()
    folder, began_s = Path(tempfile.mkdtemp(prefix="soak-")), time.monotonic()
    with assembled(folder) as rig:
        result = Soak(rig, seed).run(jobs, faults)
    overlaps = result.overlaps
    print(f"seed {seed}, {time.monotonic() - began_s:.0f} s")
    print("jobs", listed(result.clients.endings))
    print("lasting jobs", listed(result.lasting))
    print("faults", listed(result.struck))
    print(f"longest request: {result.clients.longest_s:.1f} s")
    if recoveries := sorted(result.recoveries):
        (median_s, _), (longest_s, after) = recoveries[len(recoveries) // 2], recoveries[-1]
        print(
            f"back to normal {len(recoveries)} times: median {median_s:.1f} s, "
            f"longest {longest_s:.1f} s (after {after})"
        )
    print(f"the daemon's peak: {result.peak_bytes / MIB:.0f} MiB")
    print(
        f"looks at the models: {overlaps.looks}, {overlaps.looks_at_work} with one at work; "
        f"up to {overlaps.most_resident} resident"
    )
    for number, level in result.levels.items():
        memory = f"{level.own_bytes / MIB:.1f} MiB"
        print(f"daemon after {number} jobs: {memory}, {level.descriptors} descriptors")
    print(f"violations: {len(result.violations)}", *result.violations, sep="\n  ")
    if result.violations:
        sys.exit(f"The logs are in {folder}.")
    shutil.rmtree(folder)


cyclopts.run(main)
