"""A pass puts every row to one way of answering, and keeps each answer as it comes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

from scheduler.aliases import Json
from scheduler.errors import Fault, HotseatError
from scheduler.evaluation.metrics import Array
from scheduler.evaluation.store import AnswerStore, key_of

THE_ROWS_FAULT = (
    Fault.PROMPT_TOO_LONG,
    Fault.UNTRUSTED_READ,
    Fault.INVALID_REQUEST,
    Fault.UNSUPPORTED,
    Fault.TOO_LARGE,
)


@dataclass(frozen=True)
class AnswerSource:
    """One way of getting a row answered."""

    title: str
    identity: Any  # all that an answer depends on, apart from its request
    ask: Callable[[Json], Json]  # gives `probabilities`, and whatever else is worth keeping
    keep_s: float
    at_once: int = 2


@dataclass(frozen=True)
class Pass:
    """The answers that one source gave, a row at a time."""

    keys: list[str]
    answers: list[Json]  # one that failed has only `error`

    @property
    def answered(self) -> np.typing.NDArray[np.bool_]:
        return np.array(["error" not in answer for answer in self.answers])

    def of(self, name: str, rows: Any) -> Array:
        return np.array([self.answers[row].get(name, 0) for row in rows], dtype=float)


def run_pass(
    store: AnswerStore, source: AnswerSource, requests: Sequence[Json], *, fresh: bool = False
) -> Pass:
    keys = [key_of(source.identity, request) for request in requests]
    by_key = dict(zip(keys, requests, strict=True))
    found = {} if fresh else {key: kept for key in by_key if (kept := store.get(key))}

    def answer(key: str) -> tuple[str, Json]:
        try:
            given = source.ask(by_key[key])
        except HotseatError as error:
            if error.fault not in THE_ROWS_FAULT:
                raise
            return key, {"error": error.message}
        if not given.get("is_stopgap"):  # for a judge that may be there next time
            store.put(key, given, source.keep_s)
        return key, given

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # This pool's threads do not hold up an exit, so Ctrl-C takes effect at once.
    with (
        ThreadPool(source.at_once) as pool,
        Progress(*columns, console=Console(stderr=True), auto_refresh=False) as progress,
    ):
        bar = progress.add_task(escape(source.title), total=len(by_key), completed=len(found))
        for key, given in pool.imap_unordered(answer, [key for key in by_key if key not in found]):
            found[key] = given
            progress.update(bar, advance=1, refresh=True)
    return Pass(keys, [found[key] for key in keys])
