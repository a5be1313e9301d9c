"""Finds out, once for each model and library, whether reusing a prefix changes an answer."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from scheduler.engines.llamacpp.worker.failures import NotFinite
from scheduler.engines.llamacpp.worker.library import on_gpu
from scheduler.engines.llamacpp.worker.llama import Llama, Logits, log_softmax
from scheduler.errors import Fault, HotseatError

VERSION = 2
LARGEST_RESTORE_SHIFT = 0.02  # a guess: above a GPU's noise, far below a wrong cache
TAIL_TOKENS = 9
PREFIX_TOKENS = 24


@dataclass(frozen=True, slots=True)
class ReuseCheck:
    restores_match: bool
    splits_freely: bool  # a prefill gives the same bits however it is split into steps of 2 or more


def check_once(llama: Llama, record: Path) -> ReuseCheck:
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(record.read_bytes())
        if stored["version"] == VERSION:
            return ReuseCheck(**stored["verdict"])
    try:
        reuse = check(llama)
    except NotFinite as error:  # on plain text in a new worker, so another load would not help
        raise HotseatError(Fault.BAD_MODEL_FILE, f"{llama.weights.path}: {error}") from None
    with suppress(OSError):
        record.write_text(json.dumps({"version": VERSION, "verdict": asdict(reuse)}))
    return reuse


def check(llama: Llama) -> ReuseCheck:
    """The prefix is longer than a sliding window, where restores are known to go wrong."""
    past_window = llama.window_tokens and llama.window_tokens + llama.step_tokens
    length = min(PREFIX_TOKENS + past_window, llama.context_tokens - TAIL_TOKENS)
    text = " ".join(f"Page {page} is followed by page {page + 1}." for page in range(length))
    tokens = llama.vocabulary.tokenize(text)[: length + TAIL_TOKENS]

    def run(start: int, *ends: int) -> None:
        for end in ends:
            llama.decode(tokens[start:end], start, want_logits=end == len(tokens))
            start = end

    def tail(*splits: int) -> Logits:
        run(length, *splits, len(tokens))
        return log_softmax(llama.logits())

    run(0, *range(llama.step_tokens, length, llama.step_tokens), length)
    state = llama.copy_state()
    cold = tail()
    llama.set_state(state)
    restored = tail()
    llama.set_state(state)
    split = tail(length + 2, length + 5)
    llama.clear()
    return ReuseCheck(
        restores_match=bool(np.abs(np.exp(cold) - np.exp(restored)).max() <= LARGEST_RESTORE_SHIFT),
        splits_freely=llama.can_rewind and not on_gpu() and np.array_equal(restored, split),
    )
