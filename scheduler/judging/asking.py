"""A question as a generator: it yields Reads, receives Readings, and returns an Answer."""

import math
from collections.abc import Generator, Sequence
from itertools import pairwise

from scheduler.errors import Fault, HotseatError
from scheduler.judging.answers import Answer
from scheduler.judging.formats import Format, State
from scheduler.judging.questions import Question
from scheduler.judging.reads import Read, Reading, softmax

Asking = Generator[list[Read], list[Reading], Answer]


def ask(state: State, question: Question, format: Format, most_labels: int) -> Asking:
    options = question.options()
    size = min(most_labels, format.most_labels)

    def read(indexes: Sequence[int]) -> Read:
        return format.read(state, question, [options[index] for index in indexes])

    def shares(reading: Reading) -> list[float]:
        if not reading.mass > 0:  # also true of NaN
            raise HotseatError(Fault.UNTRUSTED_READ, "The model gave no label any probability.")
        return softmax(reading.log_probabilities, format.temperature)

    groups = _split(len(options), size)
    readings = yield [read(group) for group in groups]
    in_group = [share for reading in readings for share in shares(reading)]
    if len(groups) == 1:
        return Answer(question, tuple(in_group), readings[0].mass)

    finalists = _finalists(groups, in_group, size)
    [final] = yield [read(finalists)]
    weights = _weigh(groups, in_group, dict(zip(finalists, shares(final), strict=True)))
    scores = [math.log(weight) if weight else -math.inf for weight in weights]
    mass = min(reading.mass for reading in (*readings, final))
    return Answer(question, tuple(softmax(scores, format.knockout_temperature)), mass)


def _split(count: int, size: int) -> list[range]:
    """Near-equal groups, in order."""
    groups = math.ceil(count / size)
    edges = [math.ceil(count * index / groups) for index in range(groups + 1)]
    return [range(start, end) for start, end in pairwise(edges)]


def _finalists(groups: list[range], in_group: list[float], size: int) -> list[int]:
    """The best of each group, and then the next most likely overall."""

    def likeliest(indexes: Sequence[int]) -> list[int]:
        return sorted(indexes, key=lambda index: -in_group[index])

    each = max(1, size // len(groups))
    chosen = [index for group in groups for index in likeliest(group)[:each]]
    others = [index for index in likeliest(range(len(in_group))) if index not in chosen]
    return sorted(chosen + others[: size - len(chosen)])


def _weigh(groups: list[range], in_group: list[float], final: dict[int, float]) -> list[float]:
    """An option outside the final inherits from its group's showing there."""
    inherited = [
        sum(final.get(member, 0) for member in group) * in_group[index]
        for group in groups
        for index in group
    ]
    is_a_finalist = sum(inherited[index] for index in final)
    return [
        final[index] * is_a_finalist if index in final else weight
        for index, weight in enumerate(inherited)
    ]
