"""A label, as people write it, as a probability for each of the question's options."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from scheduler.aliases import Json
from scheduler.judging.questions import ChoiceQuestion, Question, ScoreQuestion, YesNoQuestion
from scheduler.judging.templates import as_text
from scheduler.rows import column_key

YES = ("true", "yes", "y", "t")
NO = ("false", "no", "n", "f")
SUM_TOLERANCE = 0.03  # for probabilities that were rounded


class Labels:
    """Reads the labels of one question."""

    def __init__(self, question: Question, yes: Sequence[str] = (), no: Sequence[str] = ()) -> None:
        """`yes` and `no` are the file's own words for the outcomes of a yes/no question."""
        self._question, options = question, question.options()
        self._count = len(options)
        if isinstance(question, YesNoQuestion):
            words = [(word, 0) for word in (*YES, *yes)] + [(word, 1) for word in (*NO, *no)]
        else:
            words = [(name, index) for index, (name, _) in enumerate(options)]
        if isinstance(question, ScoreQuestion):  # a level's own text goes before its number
            words += [(as_text(text), index) for index, (_, text) in enumerate(options)]
        self._exact = dict(words)
        self._loose = {column_key(word): index for word, index in words}

    def target(self, label: Any) -> list[float]:
        """Raises ValueError."""
        if isinstance(label, str) and label[:1] in "[{":
            with suppress(ValueError, RecursionError):
                label = json.loads(label)
        if isinstance(label, dict):  # perhaps a whole System One answer
            label = label.get("probabilities", label.get("noul", label))
        if isinstance(label, dict | list):
            return self._spread(label)
        if (index := self._index(label)) is not None:
            return [float(option == index) for option in range(self._count)]
        if isinstance(self._question, YesNoQuestion) and 0 <= (share := _number(label)) <= 1:
            return [share, 1 - share]
        raise ValueError(f"the label {str(label)[:80]!r} is unknown: {self._expected()}")

    def _index(self, label: Any) -> int | None:
        text = label if isinstance(label, str) else json.dumps(label)
        if text not in self._exact and (number := _number(text)).is_integer():
            text = str(int(number))  # as a spreadsheet writes 2.0
        return self._exact.get(text, self._loose.get(column_key(text)))

    def _spread(self, label: Json | list[Any]) -> list[float]:
        shares = (
            [_number(share) for share in label] if isinstance(label, list) else [0.0] * self._count
        )
        for name, share in label.items() if isinstance(label, dict) else ():
            if (index := self._index(name)) is None:
                raise ValueError(f"the label names {name[:80]!r}: {self._expected()}")
            shares[index] += _number(share)
        is_whole = abs(sum(shares) - 1) <= SUM_TOLERANCE and all(share >= 0 for share in shares)
        if len(shares) != self._count or not is_whole:
            raise ValueError(f"the label is not {self._count} probabilities that add up to 1")
        return [share / sum(shares) for share in shares]

    def _expected(self) -> str:
        if isinstance(self._question, YesNoQuestion):
            return "use true, false or a probability, or name your own words with --yes and --no"
        if isinstance(self._question, ChoiceQuestion):
            return "it must be one of the question's options"
        return f"use a level's text, or its number from 0 to {self._count - 1}"


def _number(value: Any) -> float:
    """NaN for anything else. No label reaches a thousand, so a comma is a decimal one."""
    text = str(value).replace(",", ".").strip()
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan
