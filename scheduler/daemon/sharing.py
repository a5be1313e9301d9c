"""Computes identical reads once, so that a retry uses what an earlier try has done."""

import asyncio
from collections import defaultdict

import xxhash

from scheduler.core.tasks import Usage
from scheduler.daemon.catalog import ModelRecord
from scheduler.daemon.dispatcher import Dispatcher
from scheduler.daemon.jobs import OpenTask
from scheduler.engines.work import Read, Reading, Work

KEPT_FOR_RETRY_S = 60


def share_key(model: ModelRecord, work: Work, text: bytes) -> bytes:
    """Empty for work that is never shared."""
    if not (isinstance(work, Read) and model.facts):
        return b""
    lengths, prompt = [len(part) for part in work.prompt.texts()], work.prompt
    how = (work.labels, hash(work.head), work.shows_hidden, prompt.templated, len(prompt.messages))
    shape = repr((model.facts.identity, model.name, how, lengths))
    return xxhash.xxh3_128_digest(shape.encode() + text)


class SharedReads:
    """Keeps a reading while its job lasts, and a while longer if its caller never got it."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._waiting: defaultdict[bytes, set[OpenTask]] = defaultdict(set)
        self._readings: dict[bytes, Reading] = {}
        self._keys_of_job: defaultdict[str, list[bytes]] = defaultdict(list)

    def try_to_answer(self, new: OpenTask) -> bool:
        """If its reading is not known yet, the task gets it from whichever twin ends first."""
        if new.share_key in self._readings:
            new.end(self._reuse(new))
        elif new.share_key:
            self._waiting[new.share_key].add(new)
        return new.result.done()

    def task_ended(self, ended: OpenTask, outcome: object) -> None:
        key = ended.share_key
        twins = self._waiting.pop(key, set())
        twins.discard(ended)
        work = ended.work
        if (
            isinstance(outcome, Reading)
            and isinstance(work, Read)
            and outcome.is_possible_for(work)
        ):
            self._readings[key] = outcome
            self._keys_of_job[ended.job.id].append(key)
            for twin in twins:
                self._dispatcher.end_early(twin, self._reuse(twin))
        elif twins:
            self._waiting[key] = twins

    def job_ended(self, job: str, may_be_retried: bool) -> None:
        if may_be_retried:
            asyncio.get_running_loop().call_later(KEPT_FOR_RETRY_S, self.job_ended, job, False)
            return
        for key in self._keys_of_job.pop(job, ()):
            self._readings.pop(key, None)

    def _reuse(self, task: OpenTask) -> Reading:
        reading = self._readings[task.share_key]
        task.on_end = None  # it computes no more, so there is nothing to learn from its end
        if not task.started:
            task.job.usage += Usage(reused_tokens=reading.prompt_tokens)
        return reading
