"""A read or a generation, as a series of short steps.

A call can be paused wherever it yields, so it never yields between a decode and its logits.
"""

import math
import time
from array import array
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from scheduler.core.tasks import Usage
from scheduler.engines.child.loop import Computation
from scheduler.engines.llamacpp.text import TextStream
from scheduler.engines.llamacpp.worker.failures import NotFinite
from scheduler.engines.llamacpp.worker.llama import Llama, log_softmax
from scheduler.engines.llamacpp.worker.prompts import Prompter
from scheduler.engines.llamacpp.worker.sampler import Sampler
from scheduler.engines.llamacpp.worker.sequence import Sequence
from scheduler.engines.llamacpp.worker.tap import TappedLlama
from scheduler.engines.llamacpp.worker.thoughts import Thoughts
from scheduler.engines.prefixes.choice import Seen, Tokenized
from scheduler.engines.work import Call, Done, Generate, Label, Read, Reading, Step
from scheduler.errors import Fault, HotseatError

# Each report wakes the daemon on a core that is computing, so unstreamed tokens share one.
REPORT_EVERY_S = 0.25


class LanguageModel:
    """Computes reads and generations."""

    def __init__(self, llama: Llama, sequence: Sequence) -> None:
        self._tapped: tuple[TappedLlama, Sequence] | None = None
        self._llama = llama
        self._sequence = sequence
        self._prompter = Prompter(llama.vocabulary)

    def begin(self, call: Call) -> Computation:
        is_tapped = isinstance(call.work, Read) and call.work.needs_hidden_states
        sequence = self._tap()[1] if is_tapped else self._sequence
        return Computation(call, self._steps(call, sequence), sequence)

    def tidy(self) -> None:
        self._sequence.holds.drop_old()
        if self._tapped:
            self._tapped[1].holds.drop_old()

    def _tap(self) -> tuple[TappedLlama, Sequence]:
        if self._tapped is None:
            llama = TappedLlama(self._llama.weights, self._llama.threads)
            self._tapped = llama, self._sequence.twin(llama)
        return self._tapped

    def _steps(self, call: Call, sequence: Sequence) -> Iterator[object]:
        work = call.work
        assert isinstance(work, Read | Generate)
        may_drop = isinstance(work, Generate) and work.may_drop_turns
        prompt, is_cut = self._prompter.fitted(work.prompt, self._llama.context_tokens, may_drop)
        if is_cut:
            yield Step(Usage(), cut="oldest_turns")
        seen = Seen(call.job, array("i", prompt.tokens))
        self._sequence.prefixes.recent.add(seen)
        yield seen
        try:
            if isinstance(work, Read):
                yield from self._read(work, prompt, call)
            else:
                yield from self._generate(work, prompt, call)
        except NotFinite:  # it shows only at the end, and may have begun in any prefix
            sequence.drop_snapshots()
            raise

    @staticmethod
    def _prefill(
        steps: Iterator[tuple[int, int]], prompt: Tokenized, depth_share: float = 1
    ) -> Generator[object, None, Usage]:
        usage = Usage()
        started_s = time.monotonic()
        for reused, evaluated in steps:
            prefill_s = usage.prefill_s + time.monotonic() - started_s
            usage = Usage(evaluated, reused, prefill_s, depth_share=depth_share)
            if usage.prompt_tokens < len(prompt.tokens):
                yield Step(usage)
            started_s = time.monotonic()
        return usage

    def _read(self, read: Read, prompt: Tokenized, call: Call) -> Iterator[object]:
        labels = [] if read.head else [self._label_tokens(label) for label in read.labels]
        llama, steps = self._llama, self._sequence.prefill(prompt, call)
        if read.needs_hidden_states:
            tap, sequence = self._tap()
            llama, steps = tap, tap.prefill(sequence, read, prompt, call)
        usage = yield from self._prefill(steps, prompt, read.depth_share)
        if read.head:
            reading = Reading(tap.scores(read.head))
        else:
            scores = log_softmax(llama.logits())
            of_labels = tuple(float(np.logaddexp.reduce(scores[label])) for label in labels)
            reading = Reading(of_labels, hidden=tap.shown() if read.shows_hidden else None)
        yield Step(usage)
        yield Done(reading)

    def _label_tokens(self, label: Label) -> list[int]:
        """A spelling of several tokens begins with a blank or half a word, so it is left out."""
        tokens = {self._llama.vocabulary.single_token(spelling) for spelling in label}
        if found := sorted(token for token in tokens if token is not None):
            return found
        raise HotseatError(Fault.UNTRUSTED_READ, f"This model has no token for {label[0]!r}.")

    def _generate(self, work: Generate, prompt: Tokenized, call: Call) -> Iterator[object]:
        vocabulary = self._llama.vocabulary
        space = self._llama.context_tokens - len(prompt.tokens) + 1
        most_tokens = min(work.max_tokens or math.inf, space)
        text = TextStream(work.stop)
        thoughts = Thoughts(vocabulary, prompt.tokens) if work.prompt.think else None
        with closing(Sampler(self._llama, work)) as sampler:
            usage = yield from self._prefill(self._sequence.prefill(prompt, call), prompt)
            started_s, reported_s = time.monotonic(), 0.0
            while True:
                token, odds = sampler.next(thoughts)
                ended = vocabulary.ends_generation(token)
                count = usage.output_tokens + 1
                if not ended and not (thoughts and thoughts.takes(token)):
                    text.add(vocabulary.piece(token), odds)
                last = ended or text.stopped or count >= most_tokens
                decode_s = usage.decode_s + time.monotonic() - started_s
                usage = replace(usage, output_tokens=count, decode_s=decode_s)
                if last or work.is_streamed or decode_s - reported_s >= REPORT_EVERY_S:
                    reported_s = decode_s
                    thinking = thoughts.text.take(last=last)[0] if thoughts else ""
                    yield Step(usage, *text.take(last=last), thinking)
                else:
                    yield None
                if last:
                    yield Done("stop" if ended or text.stopped else "length")
                    return
                started_s = time.monotonic()
                self._sequence.append(token)
