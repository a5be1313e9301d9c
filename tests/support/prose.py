"""English-like text that is new for every seed."""

import random

SUBJECTS = (
    "the harbour master|a young baker|our neighbour|the night train|a retired teacher|the council|"
    "her older brother|the museum|a passing cyclist|the football club|an engineer|the orchestra"
)
VERBS = (
    "repaired|described|ignored|painted|measured|borrowed|praised|questioned|carried|"
    "photographed|sold|discovered|cleaned|remembered"
)
OBJECTS = (
    "the old bridge|a box of letters|the winter timetable|three wooden chairs|the garden wall|"
    "a map of the coast|the yearly accounts|a broken radio|the village clock|some fresh bread"
)
ENDINGS = (
    "before the rain began|on a quiet morning|without telling anyone|after a long meeting|"
    "for the second time|while the town slept|with great care|at the end of the week"
)


def prose(words, seed):
    rng, text = random.Random(seed), []
    while len(text) < words:
        parts = (rng.choice(part.split("|")) for part in (SUBJECTS, VERBS, OBJECTS, ENDINGS))
        text += (" ".join(parts).capitalize() + ".").split()
    return " ".join(text[:words]).rstrip(".") + "."
