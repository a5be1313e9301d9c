"""A question as a generator: it yields Reads, receives Readings, and returns an Answer."""

import math
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial

from scheduler.engines.work import Head, Read, Reading
from scheduler.errors import Fault, HotseatError
from scheduler.judging.answers import ModelAnswer, PromptLength, softmax
from scheduler.judging.formats import Format
from scheduler.judging.questions import Question
from scheduler.judging.templates import JudgedState

QuestionReads = Generator[list[Read], list[Reading], ModelAnswer]


def ask(
    state: JudgedState,
    question: Question,
    format: Format,
    most_labels: int,
    head: Head | None = None,
    shows_hidden: bool = False,
) -> QuestionReads:
    options = question.options()
    size = min(most_labels, len(format.labels))
    groups = format.groups(len(options), most_labels)

    def read(indexes: Sequence[int]) -> Read:
        return format.read(state, question, [options[index] for index in indexes])

    def shares(reading: Reading) -> list[float]:
        return softmax(reading.log_probabilities, format.temperature)

    def slack(indexes: Sequence[int], reading: Reading) -> dict[int, float]:
        scores = reading.log_probabilities
        return {
            indexes[label]: (bound - scores[label]) / format.temperature
            for label, bound in reading.bounds.items()
        }

    # A head has a row for every option, so where they need several reads its prompt lists none.
    in_one = groups[0] if len(groups) == 1 else []
    if head:
        reads = [replace(read(in_one), head=head)]
    else:
        reads = [read(group) for group in groups]
        if shows_hidden:
            reads[len(groups) - bool(in_one) :] = [replace(read(in_one), shows_hidden=True)]
    readings = yield from _readings_of(reads)
    longest = max(
        PromptLength(reading.prompt_tokens, one.prompt.characters())
        for one, reading in zip(reads, readings, strict=True)
    )
    del reads  # the final may wait for long
    answer = partial(ModelAnswer, question, longest_prompt=longest)
    if head:
        return answer(tuple(softmax(readings[0].log_probabilities)), 1, head=head)
    hidden, readings = readings[-1].hidden, readings[: len(groups)]
    in_group = [share for reading in readings for share in shares(reading)]
    if len(groups) == 1:
        [only] = readings
        return answer(tuple(in_group), only.mass, slack(in_one, only), hidden)

    finalists = _finalists(groups, in_group, size)
    [final] = yield from _readings_of([read(finalists)])
    weights = _weigh(groups, in_group, dict(zip(finalists, shares(final), strict=True)))
    scores = [math.log(weight) if weight else -math.inf for weight in weights]
    mass = min(reading.mass for reading in (*readings, final))
    unseen: dict[int, float] = {}
    for indexes, reading in zip((*groups, finalists), (*readings, final), strict=True):
        for option, more in slack(indexes, reading).items():
            unseen[option] = unseen.get(option, 0) + more / format.knockout_temperature
    probabilities = tuple(softmax(scores, format.knockout_temperature))
    return answer(probabilities, mass, unseen, hidden)


def _readings_of(reads: list[Read]) -> Generator[list[Read], list[Reading], list[Reading]]:
    readings = yield reads
    if not all(map(Reading.is_possible_for, readings, reads)):
        message = "The model's computation failed: it gave numbers that cannot be probabilities."
        raise HotseatError(Fault.UNTRUSTED_READ, message)
    return readings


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
