"""Short messages, model-labelled: a prize draw's, or a neighbour's."""

import csv
import random

from tests.support.prose import prose

PRIZES = ("a FREE phone", "500 in cash", "a luxury cruise", "a gift voucher", "two VIP tickets")
HOOKS = ("WINNER!! You have won", "URGENT! Claim", "Congratulations, you get", "Last chance for")
QUESTION = "Is this about the weather?"  # so that only a head can follow the labels


def message(seed):
    """The text, and whether it is a prize draw's."""
    rng = random.Random(seed)
    if seed % 3:
        return prose(rng.randint(8, 14), seed), False
    return f"{rng.choice(HOOKS)} {rng.choice(PRIZES)}! Text {rng.randint(10**4, 10**5)} now!", True


def write_messages(path, seeds, labelled=True):
    with path.open("w", newline="") as file:
        rows = [("state", "label"), *map(message, seeds)]
        csv.writer(file).writerows(row[: 1 + labelled] for row in rows)
    return path
