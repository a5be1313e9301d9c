"""python -m benchmarks.mac_days --days 100

Simulated days of the agent on a 16 GB Mac, and as many runs in which a program makes it thrash.
"""

import statistics
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import cyclopts

from tests.support.mac_day import HARMS, MacDay, thrash

CAUGHT_WITHIN_S = 10


def live(seed: int) -> Counter[str]:
    return MacDay(seed).live()


def spread(seconds: list[float]) -> str:
    in_time = sum(one <= CAUGHT_WITHIN_S for one in seconds)
    return (
        f"median {statistics.median(seconds):.1f} s, at most {max(seconds):.1f} s, "
        f"{in_time} of {len(seconds)} within {CAUGHT_WITHIN_S} s"
    )


def main(*, days: int = 100, first_seed: int = 1000) -> None:
    """Exits with 1 if the agent came to any harm."""
    seeds, seen = range(first_seed, first_seed + days), Counter[str]()
    with ProcessPoolExecutor() as pool:
        for seed, day in zip(seeds, pool.map(live, seeds), strict=True):
            seen.update(day)
            if harms := {name: day[name] for name in HARMS if day[name]}:
                print(f"seed {seed}: {harms}")
        catches = list(filter(None, pool.map(thrash, seeds)))
    print(f"{days} simulated days")
    for name in dict.fromkeys([*seen, *HARMS]):
        print(f"  {name}: {seen[name]:,.0f}")
    print(f"{len(catches)} simulated runs with real thrashing")
    print("  until hold:", spread([one.held_after_s for one in catches]))
    for phase in sorted({one.phase for one in catches}):
        acted_s = [one.acted_after_s for one in catches if one.phase == phase]
        print(f"  until the model is stopped or marked to leave, {phase}:", spread(acted_s))
    sys.exit(any(seen[name] for name in HARMS))


if __name__ == "__main__":
    cyclopts.run(main)
