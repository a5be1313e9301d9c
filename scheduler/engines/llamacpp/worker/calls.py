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
from scheduler.engines.llamacpp.messages import Report, Seen
from scheduler.engines.llamacpp.text import TextStream
from scheduler.engines.llamacpp.worker.llama import Llama, log_softmax
from scheduler.engines.llamacpp.worker.prefixes import Prefixes
from scheduler.engines.llamacpp.worker.prompts import Prompter, Tokenized
from scheduler.engines.llamacpp.worker.sampler import Sampler
from scheduler.engines.llamacpp.worker.sequence import Sequence
from scheduler.engines.protocol import Call, Done, Generate, Step
from scheduler.errors import Fault, HotseatError
from scheduler.judging.reads import Label, Read, Reading


class Caller:
    def __init__(self, llama: Llama, sequence: Sequence, prefixes: Prefixes) -> None:
        self._llama = llama
        self._sequence = sequence
        self._prefixes = prefixes
        self._prompter = Prompter(llama.vocabulary)

    def steps(self, call: Call) -> Iterator[Report]:
        work = call.work
        prompt = self._prompter.tokenize(work.prompt)
        if (length := len(prompt.tokens)) > (context := self._llama.context_tokens):
            raise HotseatError(
                Fault.PROMPT_TOO_LONG,
                f"The prompt has {length} tokens and the model's context holds {context}. "
                "Nothing was cut: shorten it, or raise `context` if the model allows more.",
            )
        seen = Seen(call.job, array("i", prompt.tokens))
        self._prefixes.note(seen)
        yield seen
        if isinstance(work, Read):
            yield from self._read(work, prompt, call)
        else:
            yield from self._generate(work, prompt, call)

    def _prefill(self, prompt: Tokenized, call: Call) -> Generator[Report, None, Usage]:
        usage = Usage()
        started_s = time.monotonic()
        for reused, evaluated in self._sequence.prefill(prompt, call):
            usage = Usage(evaluated, reused, usage.prefill_s + time.monotonic() - started_s)
            if usage.prompt_tokens < len(prompt.tokens):
                yield Step(usage)
            started_s = time.monotonic()
        return usage

    def _read(self, read: Read, prompt: Tokenized, call: Call) -> Iterator[Report]:
        labels = [self._label_tokens(label) for label in read.labels]
        usage = yield from self._prefill(prompt, call)
        scores = log_softmax(self._llama.logits())
        reading = Reading(tuple(float(np.logaddexp.reduce(scores[label])) for label in labels))
        yield Step(usage)
        yield Done(reading)

    def _label_tokens(self, label: Label) -> list[int]:
        """A spelling of several tokens begins with a blank or half a word, so it is left out."""
        tokens = {self._llama.vocabulary.single_token(spelling) for spelling in label}
        if found := sorted(token for token in tokens if token is not None):
            return found
        raise HotseatError(Fault.UNTRUSTED_READ, f"This model has no token for {label[0]!r}.")

    def _generate(self, work: Generate, prompt: Tokenized, call: Call) -> Iterator[Report]:
        vocabulary = self._llama.vocabulary
        space = self._llama.context_tokens - len(prompt.tokens) + 1
        most_tokens = min(work.max_tokens or math.inf, space)
        text = TextStream(work.stop)
        with closing(Sampler(self._llama, work)) as sampler:
            usage = yield from self._prefill(prompt, call)
            started_s = time.monotonic()
            while True:
                token, odds = sampler.next()
                ended = vocabulary.ends_generation(token)
                count = usage.output_tokens + 1
                if not ended:
                    text.add(vocabulary.piece(token), odds)
                last = ended or text.stopped or count >= most_tokens
                decode_s = usage.decode_s + time.monotonic() - started_s
                usage = replace(usage, output_tokens=count, decode_s=decode_s)
                yield Step(usage, *text.take(last=last))
                if last:
                    yield Done("stop" if ended or text.stopped else "length")
                    return
                started_s = time.monotonic()
                self._sequence.append(token)
