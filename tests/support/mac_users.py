"""Who uses the simulated Mac: the agent, and a person with a browser."""

import math
from functools import partial

from scheduler.units import GIB, MIB
from tests.support.xnu import Region

BASE_TOKENS = 630
STEPS = 12 * ["reply"] + 7 * ["comment"] + 5 * ["note"] + 11 * ["score"]
CALLS = {
    "reply": ["selection", "text"],
    "comment": ["score", "note", "selection", "text"],
    "note": ["score", "note"],
    "score": ["score"],
}
# The chance that each of the 45 skills is selected, and its tokens.
POPULAR = {8: 0.77, 15: 0.74, 28: 0.66, 21: 0.32}
RARE = [place for place in range(45) if place not in POPULAR]
RARE_SUM = sum(1 / (rank + 6) for rank in range(len(RARE)))
CHANCES = POPULAR | {place: 2.5 / (rank + 6) / RARE_SUM for rank, place in enumerate(RARE)}
LONG_SKILLS = {17, 19, 20, 21, 22, 23}


def agents_hour(rng):
    """Each call's pause before it, its tokens in and out, and whether it is a score."""
    for step in rng.sample(STEPS, len(STEPS)):
        post = min(1500, int(rng.lognormvariate(math.log(270), 0.7)))
        pause_s = rng.uniform(60, 240) if rng.random() < 0.35 else 1
        for call in CALLS[step]:
            selected = [place for place, chance in CHANCES.items() if rng.random() < chance]
            skills = sum(1100 if place in LONG_SKILLS else 350 for place in selected)
            tokens_in, tokens_out = {
                "score": (80, 4),
                "note": (125, 264),
                "selection": (160 + 45 * 38, 50),
                "text": (345 + skills, 352 if step == "comment" else 264),
            }[call]
            yield pause_s, BASE_TOKENS + post + tokens_in, tokens_out, call == "score"
            pause_s = 0.01


def browse(clock, kernel, rng):
    """Tabs, programs and indexers come and go. What they use at one time always fits."""
    at_rest = rng.uniform(5, 6) * GIB * 2.5
    kernel.add(Region(at_rest, swapped=at_rest))
    size = rng.uniform(2, 7) * GIB
    browser = kernel.add(Region(size, hot=rng.uniform(0.3, 0.6) * GIB, wanted=size))

    def every(mean_s, happening):
        def again():
            happening()
            clock.at(clock.now_s + rng.expovariate(1 / mean_s), again)

        clock.at(rng.expovariate(1 / mean_s), again)

    def run_for(mean_s, least_mib, most_mib, file_mib=0):
        size = rng.uniform(least_mib, most_mib) * MIB
        program = kernel.add(Region(size, wanted=size))
        kernel.files.wanted += file_mib * MIB
        clock.at(clock.now_s + rng.expovariate(1 / mean_s), partial(kernel.end, program))

    def touch(region, least_mib, most_mib):
        region.wanted += rng.uniform(least_mib, most_mib) * MIB

    def index_files():
        mib_per_s = rng.uniform(30, 200)
        for second in range(rng.randint(30, 300)):
            clock.at(clock.now_s + second, partial(touch, kernel.files, mib_per_s, mib_per_s))

    every(25, partial(touch, browser, 20, 50))  # timers in tabs that nobody looks at
    every(120, partial(touch, browser, 100, 600))  # going back to an old tab
    every(300, partial(run_for, 600, 100, 400))  # a new tab
    every(2 * 3600, partial(run_for, 1800, 800, 2000, file_mib=400))  # another program
    every(2 * 3600, index_files)
